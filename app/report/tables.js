// The ranking, settings and experts side by side, sampled answers, jobs and events.

function tableCard(headings, rows) {
  const head = html("thead", {}, html("tr", {}, headings.map((heading) => html("th", {}, heading))));
  return html("div", { class: "card table" }, html("table", {}, head, html("tbody", {}, rows)));
}

function tableRow(cells, attributes = {}) {
  return html("tr", attributes, cells.map((cell) => html("td", {}, cell)));
}

/** As many digits as tell the values apart. */
function digitsFor(values) {
  const differing = (digits) => new Set(values.map((value) => value.toPrecision(digits))).size;
  return [4, 5, 6, 7, 8].find((digits) => differing(digits) === new Set(values).size) ?? 9;
}

function rankingRow(run, row, { options, digits, follow }) {
  const figure = (value) => (value === undefined ? "–" : value.toPrecision(digits));
  const lost = row.is_kept === false && html("small", { title: "No checkpoint or model holds this step" }, " not kept");
  const button = html("button", { title: `${run.path}\nClick to show or hide its curves` });
  const fault = run.has_failed ? run.events.findLast((event) => event.is_fault).message : "";
  const words = run.is_finished ? "finished" : run.state.replace(/^(is|has) /, "");
  const state = html("span", { class: run.is_finished ? "faint" : "unfinished", title: fault }, words);
  const values = run.has_started ? options.map((option) => html("bdi", {}, option.values[run.index] || "–")) : [];
  const step = html("span", {}, String(row.step ?? "–"), lost);
  const figures = [button, html("b", {}, figure(row.best)), step, figure(row.last), state];
  const name = html("bdi", { class: "faint" }, run.name);
  const node = tableRow([...figures, ...values, name], { class: run.has_failed ? "fault" : "" });
  node.lastChild.colSpan = 1 + options.length - values.length;
  node.onclick = () => follow(run);
  run.showInRanking = () => {
    button.setAttribute("aria-pressed", run.isShown);
    button.replaceChildren(swatch(run.colour), String(row.rank ?? "–"));
  };
  return node;
}

/** `follow` is called with a run that is clicked. Without a metric, the table only lists the runs. */
function rankingTable(runs, options, { metric, groups } = { groups: [] }, follow) {
  const headings = ["Rank", `Best ${inWords(metric ?? "value")}`, "At step", "Last", "State"];
  headings.push(...options.map((option) => option.name), "Run");
  const heading = (text) => html("tr", { class: "group" }, html("th", { colspan: headings.length }, text));
  const rows = groups.flatMap(({ rows, differs_in: causes }, at) => {
    const digits = digitsFor(rows.map((row) => row.best));
    const apart = at > 0 && heading(`Ranked apart, since these differ from the first group in: ${causes.join(", ")}`);
    return [apart, ...rows.map((row) => rankingRow(runs[row.run], row, { options, digits, follow }))];
  });
  const ranked = new Set(groups.flatMap((group) => group.rows.map((row) => row.run)));
  const rest = runs.filter((run) => !ranked.has(run.index));
  if (rest.length > 0) rows.push(heading(`No held-out ${inWords(metric ?? "metric")}`));
  return tableCard(headings, [...rows, ...rest.map((run) => rankingRow(run, {}, { options, follow }))]);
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
