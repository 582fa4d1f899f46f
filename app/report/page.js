// Puts the page together from the data that `lockstep report` has written into it.

const { runs, verdicts, titles } = JSON.parse(document.getElementById("data").textContent);
const part = (id) => document.getElementById(id);

function verdictCard({ tone, headline, details = [] }) {
  const lines = details.map((line) => html("p", {}, line));
  const folded = lines.length > 7 ? lines.splice(6) : [];
  const more = folded.length > 0 && html("details", {}, html("summary", {}, `${folded.length} more`), folded);
  return html("div", { class: `verdict card ${tone}` }, html("strong", {}, headline), lines, more);
}

function runSwitch(run, view) {
  const state = ` ${run.state}${run.skipped ? `; steps skipped: ${run.skipped}` : ""}`;
  const attributes = { class: "card", "aria-pressed": true, title: `${run.path}\nClick to hide or show its curves` };
  const button = html("button", attributes, html("b", {}, runLabel(run)), html("span", { class: "faint" }, state));
  button.onclick = () => {
    run.isShown = !run.isShown;
    button.setAttribute("aria-pressed", run.isShown);
    view.draw();
  };
  return button;
}

function marksOf(run) {
  const resumes = run.jobs.filter((job) => job.after_step > 0).map(({ after_step: step }) =>
    ({ run, step, kind: "resume", text: `${run.name} resumed after step ${step}` }));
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
    resume: "Dotted lines are resumes.",
    parting: "A red dashed line is where runs part.",
    warning: "Amber triangles are warnings.",
    fault: "Red triangles are faults.",
  };
  const used = Object.keys(meanings).filter((kind) => marks.some((mark) => mark.kind === kind));
  return html("p", { class: "key faint" }, used.map((kind) => meanings[kind]).join(" "));
}

function showCurves() {
  const partings = verdicts.filter((verdict) => verdict.parting).map(({ parting, headline }) =>
    ({ step: parting, kind: "parting", text: headline }));
  const marks = [...partings, ...runs.flatMap(marksOf)];
  const end = Math.max(1, ...runs.map((run) => run.last_step), ...marks.map((mark) => mark.step));
  const view = {
    runs,
    marks,
    draw: () => charts.forEach((chart) => chart.draw()),
    zoom(first = 0, last = end) {
      view.first = Math.min(Math.max(first, 0), end - 1);
      view.last = Math.max(Math.min(last, end), view.first + 1);
      view.draw();
    },
  };
  const charts = chartTitles().map(([name, title]) => new Chart(view, name, title));
  part("runs").append(...runs.map((run) => runSwitch(run, view)));
  part("curves").append(html("div", { class: "grid" }, charts.map((chart) => chart.node)), keyTo(marks));
  part("curves").hidden = charts.length === 0;
  view.zoom();
  addEventListener("resize", view.draw);
}

function showTable(id, headings, rows) {
  part(id).append(tableCard(headings, rows));
  part(id).hidden = rows.length === 0;
}

runs.forEach((run, index) => Object.assign(run, { colour: runColours[index % runColours.length], isShown: true }));
const ownRuns = runs.filter((run) => !run.is_of_transformers);
document.title = `${runs.map((run) => run.name).join(", ")} – Lockstep report`;
part("verdicts").append(...verdicts.map(verdictCard));
part("samples").append(...runs.flatMap(sampleCards));
part("samples").hidden = runs.every((run) => run.samples.length === 0);
part("costs").append(html("div", { class: "pair" }, timeCard(ownRuns), memoryCard(ownRuns)));
part("costs").hidden = ownRuns.length === 0;
showTable("experts", ["Block", ...runs.map(runLabel)], expertRows(runs));
showTable("events", ["Run", "Step", "Kind", "Message"], runs.flatMap(eventRows));
part("settings").append(settingsTable(runs));
if (ownRuns.length > 1) {
  part("settings").firstChild.append(html("label", {}, html("input", { type: "checkbox" }), " Only differences"));
}
const jobHeadings = ["Run", "After step", "Started", "Ranks", "Hosts", "Layout", "Processor", "Build"];
showTable("jobs", jobHeadings, runs.flatMap(jobRows));
// Last, since a scroll bar takes from the charts' width.
showCurves();
