// Puts the page together from the data that `lockstep report` has written into it.

const part = (id) => document.getElementById(id);
const { runs, verdicts, titles, rankings, options, leaders, is_sweep: isSweep } = JSON.parse(part("data").textContent);
// Then only the runs that are followed have a colour and details, and the others are grey lines.
const isCrowd = runs.length > runColours.length;
const grey = "#98a2b3";

function verdictCard({ tone, headline, details = [] }) {
  const lines = details.map((line) => html("p", {}, line));
  const folded = lines.length > 7 ? lines.splice(6) : [];
  const more = folded.length > 0 && html("details", {}, html("summary", {}, `${folded.length} more`), folded);
  return html("div", { class: `verdict card ${tone}` }, html("strong", {}, headline), lines, more);
}

function showVerdicts() {
  const expected = verdicts.filter((verdict) => isSweep && verdict.is_expected);
  const news = verdicts.filter((verdict) => !expected.includes(verdict));
  const worstFirst = (a, b) => (b.tone === "bad") - (a.tone === "bad");
  const folded = [...(isSweep ? news.sort(worstFirst).splice(3) : []), ...expected];
  const summary = html("summary", { class: "faint" }, `Where runs part or diverge (${folded.length})`);
  part("verdicts").append(...news.map(verdictCard));
  if (folded.length > 0) part("verdicts").append(html("details", {}, summary, folded.map(verdictCard)));
}

function runSwitch(run) {
  const state = `${isCrowd ? "" : ` ${run.state}`}${run.skipped ? `; steps skipped: ${run.skipped}` : ""}`;
  const title = `${run.path}\nClick to hide or show its curves`;
  const attributes = { class: "card", "aria-pressed": run.isShown, title };
  const button = html("button", attributes, html("b", {}, runLabel(run)), html("span", { class: "faint" }, state));
  button.onclick = () => toggle(run);
  return button;
}

function marksOf(run) {
  const resumes = run.jobs.filter((job) => job.after_step > 0).map(({ after_step: step, is_of_branch }, at) => {
    const verb = is_of_branch && at === 0 ? "branched" : "resumed";
    return { run, step, kind: "resume", text: `${run.name} ${verb} after step ${step}` };
  });
  const events = run.events.map(({ step, kind, is_fault }) =>
    ({ run, step, kind: is_fault ? "fault" : "warning", text: `${run.name}, step ${step}: ${inWords(kind)}` }));
  return [...resumes, ...events];
}

function evaluationTitle(name) {
  const file = name.match(/^eval\/files\/(.*)\/loss$/s)?.[1];
  return file ? `Evaluation loss of ${file}` : `Evaluation ${inWords(name.slice("eval/".length))}`;
}

function chartTitles() {
  const logged = keysOfAll(runs.map((run) => run.curves));
  const evaluated = logged.filter((name) => name.startsWith("eval/") && name !== "eval/loss");
  const [loss, ...others] = titles;
  return [
    loss,
    ["eval/loss", "Evaluation loss"],
    ...evaluated.map((name) => [name, evaluationTitle(name)]),
    ...others,
  ].filter(([name]) => logged.includes(name));
}

function keyTo(marks) {
  const meanings = {
    resume: "Dotted lines are resumes or branches.",
    parting: "A red dashed line is where runs part.",
    warning: "Amber triangles are warnings.",
    fault: "Red triangles are faults.",
  };
  const used = Object.keys(meanings).filter((kind) => marks.some((mark) => mark.kind === kind));
  const crowd = isCrowd ? ["Grey lines are the other runs, which may leave the chart."] : [];
  return html("p", { class: "key faint" }, [...crowd, ...used.map((kind) => meanings[kind])].join(" "));
}

function chartView() {
  const partings = verdicts
    .filter((verdict) => verdict.parting && !(isSweep && verdict.is_expected))
    .map(({ parting, headline }) => ({ step: parting, kind: "parting", text: headline }));
  const marks = [...partings, ...runs.flatMap(marksOf)];
  const end = marks.reduce((last, mark) => Math.max(last, mark.step), Math.max(1, ...runs.map((run) => run.last_step)));
  const view = {
    runs,
    marks,
    hasBackdrop: isCrowd,
    first: 0,
    last: end,
    draw: () => charts.forEach((chart) => chart.draw()),
    zoom(first = 0, last = end) {
      view.first = Math.min(Math.max(first, 0), end - 1);
      view.last = Math.max(Math.min(last, end), view.first + 1);
      view.draw();
    },
  };
  const charts = chartTitles().map(([name, title]) => new Chart(view, name, title));
  part("curves").append(html("div", { class: "grid" }, charts.map((chart) => chart.node)), keyTo(marks));
  part("curves").hidden = charts.length === 0;
  addEventListener("resize", view.draw);
  return view;
}

/** It keeps the section's heading. */
function fill(id, nodes, isEmpty = false) {
  part(id).replaceChildren(part(id).firstElementChild, ...nodes);
  part(id).hidden = isEmpty;
}

function showTable(id, headings, rows) {
  fill(id, [tableCard(headings, rows)], rows.length === 0);
}

function showDetails(shown) {
  const ownRuns = shown.filter((run) => !run.is_of_transformers);
  fill("samples", shown.flatMap(sampleCards), shown.every((run) => run.samples.length === 0));
  fill("costs", [html("div", { class: "pair" }, timeCard(ownRuns), memoryCard(ownRuns))], ownRuns.length === 0);
  showTable("experts", ["Block", ...shown.map(runLabel)], expertRows(shown));
  showTable("events", ["Run", "Step", "Kind", "Message"], shown.flatMap(eventRows));
  fill("settings", [settingsTable(shown)], shown.length === 0);
  const jobHeadings = ["Run", "After step", "Started", "Ranks", "Hosts", "Layout", "Processor", "Build"];
  showTable("jobs", jobHeadings, shown.flatMap(jobRows));
}

function redraw() {
  const listed = isCrowd ? followed : runs;
  runs.forEach((run) => run.showInRanking?.());
  part("runs").replaceChildren(...listed.map(runSwitch));
  if (isCrowd) showDetails(listed);
  // Last, since a scroll bar takes from the charts' width.
  view.draw();
}

function setShown(run, isShown) {
  followed = followed.filter((other) => other !== run);
  const uses = (colour) => followed.filter((other) => other.colour === colour).length;
  if (isCrowd) run.colour = isShown ? runColours.reduce((a, b) => (uses(b) < uses(a) ? b : a)) : grey;
  if (isShown) followed.push(run);
  run.isShown = isShown;
}

function toggle(run) {
  setShown(run, !run.isShown);
  redraw();
}

function showRanking(table) {
  const choices = rankings.map((other) => {
    const button = html("button", { "aria-pressed": other === table }, inWords(other.metric));
    button.onclick = () => {
      showRanking(other);
      redraw();
    };
    return button;
  });
  const title = table ? `${runs.length} runs by held-out ${inWords(table.metric)}` : `${runs.length} runs`;
  const counts = [
    [runs.filter((run) => run.has_failed).length, "failed"],
    [runs.filter((run) => !run.has_failed && !run.is_finished && !run.is_of_transformers).length, "unfinished"],
    [table?.groups.slice(1).flatMap((group) => group.rows).length, "ranked apart"],
  ].filter(([count]) => count > 0).map((pair) => html("small", { class: "unfinished" }, pair.join(" ")));
  const hint = `${table ? `The ${table.better} the better. ` : ""}Click a run to show or hide it below`;
  const heading = html("h2", {}, title, counts, html("small", {}, hint));
  const header = html("header", {}, heading, choices.length > 1 && choices);
  part("ranking").replaceChildren(header, rankingTable(runs, options, table, toggle));
}

let followed = [];
runs.forEach((run, index) => Object.assign(run, { index, colour: isCrowd ? grey : runColours[index], isShown: false }));
leaders.forEach((index) => setShown(runs[index], true));
document.title = `${isSweep ? `${runs.length} runs` : runs.map((run) => run.name).join(", ")} – Lockstep report`;
part("ranking").hidden = rankings.length === 0 && !isSweep;
showRanking(rankings[0]);
showVerdicts();
if (runs.filter((run) => !run.is_of_transformers).length > 1) {
  part("settings").firstChild.append(html("label", {}, html("input", { type: "checkbox" }), " Only differences"));
}
if (!isCrowd) showDetails(runs);
const view = chartView();
redraw();
