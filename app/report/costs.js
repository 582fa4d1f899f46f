// Where a step's time and a rank's memory go, as bars on one scale for all runs.

const partColours = [
  "#5b8def", "#f2a541", "#4cb99f", "#e56b8c", "#9a7fe0", "#b7b13e", "#d9534f", "#58c4dd", "#a5836c", "#7f8ea3",
];
const timeParts = [
  "compute", "collectives", "copies", "disk", "update", "data", "slowest_rank", "checkpoint", "evaluation",
];

function sumOf(parts) {
  return Object.values(parts).reduce((sum, value) => sum + value, 0);
}

/** `names` lists the parts of all runs, so that a part has one colour throughout. */
function stackedBar({ parts, names, scale, describe }) {
  const present = names.filter((name) => parts[name] > 0);
  const colourOf = (name) => (name === "other" ? "#b4bcc9" : partColours[names.indexOf(name) % partColours.length]);
  const caption = (name) => `${inWords(name)} ${describe(parts[name])}`;
  const total = sumOf(parts);
  const styleOf = (name) => `width: ${(100 * parts[name]) / total}%; background: ${colourOf(name)}`;
  const pieces = present.map((name) => html("span", { title: caption(name), style: styleOf(name) }));
  const captions = present
    .filter((name) => parts[name] >= total / 200)
    .sort((a, b) => parts[b] - parts[a])
    .map((name) => html("span", {}, swatch(colourOf(name)), caption(name)));
  return [
    html("div", { class: "bar", style: `width: ${Math.max((100 * total) / scale, 1)}%` }, pieces),
    html("div", { class: "parts" }, captions),
  ];
}

function costRow(run, summary, bar = []) {
  return html("div", { class: "cost" }, runLabel(run), html("span", { class: "faint" }, ` ${summary}`), bar);
}

function timeCard(runs) {
  const names = [...new Set([...timeParts, ...keysOfAll(runs.map((run) => run.time))])];
  const scale = Math.max(...runs.map((run) => sumOf(run.time)));
  const rows = runs.map((run) => {
    const total = sumOf(run.time);
    if (!(total > 0)) return costRow(run, "does not log the parts of a step");
    const describe = (seconds) => `${rounded((100 * seconds) / total, 2)}%`;
    return costRow(run, inSeconds(total), stackedBar({ parts: run.time, names, scale, describe }));
  });
  return html("div", { class: "card", id: "time" }, html("h3", {}, "Mean time of a step"), rows);
}

/** The parts are known once the run has finished. */
function partsOfPeak({ peak, parts }) {
  const known = sumOf(parts);
  return known > 0 ? { ...parts, other: Math.max(peak - known, 0) } : { other: peak };
}

function memoryCard(runs) {
  const tiers = runs.flatMap((run) => Object.values(run.memory));
  const names = [...keysOfAll(tiers.map((tier) => tier.parts)), "other"];
  const scale = Math.max(...tiers.map((tier) => sumOf(partsOfPeak(tier))));
  const rows = runs.flatMap((run) => {
    const used = ["device", "host", "disk"].filter((name) => run.memory[name]);
    if (used.length === 0) return costRow(run, "does not log its memory");
    return used.map((name) => {
      const tier = run.memory[name];
      const [bar, captions] = stackedBar({ parts: partsOfPeak(tier), names, scale, describe: inBytes });
      return costRow(run, `${name} ${inBytes(tier.peak)}`, [bar, sumOf(tier.parts) > 0 && captions]);
    });
  });
  return html("div", { class: "card", id: "memory" }, html("h3", {}, "Peak memory of a rank, in the last job"), rows);
}
