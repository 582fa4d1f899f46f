// Building blocks. Text only ever becomes a text node, so no name or message can become markup.

const runColours = ["#2f74d0", "#ee8420", "#1fa187", "#c94f9b", "#8465d6", "#9a8a1c", "#3db4d8", "#8b6b55"];

function filled(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  for (const child of children.flat()) if (child) node.append(child);
  return node;
}

function html(tag, attributes = {}, ...children) {
  return filled(document.createElement(tag), attributes, children);
}

function svg(tag, attributes = {}, ...children) {
  return filled(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
}

function swatch(colour) {
  return html("span", { class: "swatch", style: `background: ${colour}` });
}

function runLabel(run) {
  return html("span", {}, swatch(run.colour), html("bdi", {}, run.name));
}

/** Numbers that pass one `size` are written alike. */
function rounded(value, digits, size = Math.abs(value)) {
  const short = Number(value.toPrecision(digits));
  return short !== 0 && (size < 1e-3 || size >= 1e7) ? short.toExponential() : String(short);
}

function inBytes(bytes) {
  const units = ["B", "KiB", "MiB", "GiB", "TiB"];
  const power = Math.max(0, Math.min(Math.floor(Math.log2(bytes) / 10), units.length - 1));
  return `${rounded(bytes / 1024 ** power, 3)} ${units[power]}`;
}

function inSeconds(seconds) {
  return seconds < 1 ? `${rounded(seconds * 1000, 3)} ms` : `${rounded(seconds, 3)} s`;
}

function inWords(name) {
  return name.replaceAll("_", " ");
}

/** In the order of their first appearance. */
function keysOfAll(objects) {
  return [...new Set(objects.flatMap(Object.keys))];
}
