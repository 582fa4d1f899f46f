// Settings and experts side by side, sampled answers, jobs and events.

function tableCard(headings, rows) {
  const head = html("thead", {}, html("tr", {}, headings.map((heading) => html("th", {}, heading))));
  return html("div", { class: "card table" }, html("table", {}, head, html("tbody", {}, rows)));
}

function tableRow(cells, attributes = {}) {
  return html("tr", attributes, cells.map((cell) => html("td", {}, cell)));
}

function settingRows(title, columns) {
  const known = columns.filter((column) => Object.keys(column).length > 0);
  if (known.length === 0) return [];
  const rows = keysOfAll(columns).map((name) => {
    const differs = new Set(known.map((column) => column[name])).size > 1;
    const row = tableRow(columns.map((column) => column[name] ?? "–"), { class: differs ? "differs" : "agrees" });
    row.prepend(html("th", {}, name));
    return row;
  });
  return [html("tr", {}, html("th", { colspan: columns.length + 1 }, title)), ...rows];
}

function asOptions(layout) {
  return Object.entries(layout).map(([name, value]) => [name.replaceAll("_", "-"), value]);
}

function settingsTable(runs) {
  const own = (pick) => runs.map((run) => (run.is_of_transformers ? {} : pick(run)));
  const layoutOf = ({ machine = {}, layout = {} } = {}) => ({ ...machine, ...Object.fromEntries(asOptions(layout)) });
  return tableCard(["", ...runs.map(runLabel)], [
    ...settingRows("Recipe", own((run) => run.recipe)),
    ...settingRows("Layout of the last job", own((run) => layoutOf(run.jobs.at(-1)))),
    ...settingRows("Fingerprints", own((run) => run.fingerprints)),
    ...settingRows("Model", own((run) => run.config)),
    ...settingRows("transformers", runs.map((run) => (run.is_of_transformers ? run.recipe : {}))),
  ]);
}

function expertRows(runs) {
  const inCell = ({ load, idle } = {}) =>
    (load == null ? "–" : `${load.toFixed(2)}${idle > 0 ? `; ${idle.toFixed(1)} experts idle` : ""}`);
  const blocks = keysOfAll(runs.map((run) => run.experts)).sort((a, b) => a - b);
  return blocks.map((block) => tableRow([block, ...runs.map((run) => inCell(run.experts[block]))]));
}

function answerRows({ group, origin, prompt, answer, complete, reward, advantage }, index, all) {
  const figure = (value) => (value == null ? "–" : rounded(value, 3));
  const text = html("div", { class: "text", dir: "auto" }, answer);
  const row = tableRow([figure(reward), figure(advantage), complete ? "by itself" : "at the limit", text]);
  if (index > 0 && all[index - 1].group === group) return [row];
  const asked = [html("bdi", { class: "faint" }, origin), html("div", { class: "text", dir: "auto" }, prompt)];
  return [html("tr", { class: "prompt" }, html("td", { colspan: 4 }, asked)), row];
}

function sampleCards(run) {
  return run.samples.map(({ step, answers }) =>
    html("details", {}, html("summary", {}, runLabel(run), `, step ${step}`),
      tableCard(["Reward", "Advantage", "Ended", "Answer"], answers.flatMap(answerRows))));
}

function jobRows(run) {
  return run.jobs.filter((job) => job.started).map(({ after_step, started, machine, layout }) => {
    const options = asOptions(layout).filter(([, value]) => value !== "none");
    const typed = options.map(([name, value]) => `--${name} ${value}`).join(" ");
    const { ranks, hosts, processor, build } = machine;
    return tableRow([runLabel(run), String(after_step), started, ranks, hosts, typed, processor, build]);
  });
}

function eventRows(run) {
  const rows = run.events.map(({ step, kind, message, is_fault }) =>
    tableRow([runLabel(run), String(step), inWords(kind), message], { class: is_fault ? "fault" : "" }),
  );
  const left = run.event_count - run.events.length;
  if (left > 0) rows.push(tableRow([runLabel(run), "", "", `events.jsonl has ${left} more`]));
  return [...rows, ...run.warnings.map((warning) => tableRow([runLabel(run), "", "unreadable", warning]))];
}
