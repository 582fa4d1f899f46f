// One quantity of all runs, against the step.

const margin = { left: 54, right: 14, top: 10, bottom: 22 };

function linearTicks(low, high, count, finest = 0) {
  const rough = Math.max((high - low) / count, finest);
  const decade = 10 ** Math.floor(Math.log10(rough));
  const gap = decade * ([1, 2, 5].find((factor) => factor * decade >= rough) ?? 10);
  const first = Math.ceil(low / gap);
  const length = Math.min(Math.floor(high / gap) - first + 1, 2 * count);
  return Array.from({ length }, (_, index) => (first + index) * gap);
}

/** The range and the ticks are exponents of ten. */
function logarithmicTicks(low, high) {
  if (high - low >= 2) return linearTicks(low, high, 6, 1);
  if (high - low < 0.8) return linearTicks(10 ** low, 10 ** high, 5).map(Math.log10);
  const decades = [0, 1, 2].map((offset) => Math.floor(low) + offset);
  const ticks = decades.flatMap((decade) => [1, 2, 5].map((factor) => decade + Math.log10(factor)));
  return ticks.filter((tick) => tick >= low && tick <= high);
}

function tickLabel(value, size = value) {
  if (value === 0 || size < 1e4 || size >= 1e9) return rounded(value, 6, size);
  return size < 1e6 ? `${rounded(value / 1e3, 6)}k` : `${rounded(value / 1e6, 6)}M`;
}

function paddedRange(values) {
  if (values.length === 0) return [0, 1];
  const low = values.reduce((a, b) => Math.min(a, b));
  const high = values.reduce((a, b) => Math.max(a, b));
  const isFlat = high - low <= 1e-9 * Math.abs(high);
  const padding = isFlat ? Math.abs(high) / 10 || 1 : (high - low) / 20;
  return [low - padding, high + padding];
}

/** Whether a fifth of the shorter line or more lies exactly on the other. */
function isCovered(points, others) {
  const values = new Map(others.map(({ step, value }) => [step, value]));
  const shared = points.filter(({ step, value }) => values.get(step) === value);
  return shared.length >= Math.min(points.length, others.length) / 5;
}

class Chart {
  /** `view` is shared by all charts: the runs, the `marks`, the range of steps and `zoom`. */
  constructor(view, name, title) {
    Object.assign(this, { view, name, isLogarithmic: false, dragStart: null });
    this.plot = svg("svg", { role: "img", "aria-label": `${title} by step` });
    this.tip = html("div", { class: "tip card", hidden: "" });
    const scale = html("button", { "aria-pressed": false, title: "Logarithmic scale" }, "log");
    const curves = view.runs.map((run) => run.curves[name]);
    const isThinned = curves.some((curve) => curve && curve.logged > curve.steps.length);
    const note = isThinned && html("small", {}, "highs and lows");
    const header = html("header", {}, html("h3", {}, title), note, scale);
    this.node = html("div", { class: "chart card", "data-curve": name }, header, this.plot, this.tip);

    scale.onclick = () => {
      this.isLogarithmic = !this.isLogarithmic;
      scale.setAttribute("aria-pressed", this.isLogarithmic);
      this.draw();
    };
    this.plot.onpointerdown = (event) => {
      if (event.button !== 0) return;
      this.dragStart = this.pointerAt(event).x;
      this.plot.setPointerCapture(event.pointerId);
    };
    this.plot.onpointermove = (event) => this.hover(this.pointerAt(event));
    this.plot.onpointerup = (event) => this.endDrag(this.pointerAt(event).x);
    this.plot.onpointercancel = () => this.endDrag(this.dragStart);
    this.plot.onpointerleave = () => this.clearHover();
    this.plot.ondblclick = () => view.zoom();
  }

  pointerAt(event) {
    const box = this.plot.getBoundingClientRect();
    return { x: event.clientX - box.left, y: event.clientY - box.top };
  }

  xOf(step) {
    const { first, last } = this.view;
    return margin.left + ((step - first) / (last - first)) * (this.right - margin.left);
  }

  yOf(level) {
    return this.bottom - ((level - this.low) / (this.high - this.low)) * (this.bottom - margin.top);
  }

  isInView({ step }) {
    return step >= this.view.first && step <= this.view.last;
  }

  /** Those in view, and a neighbour on each side for the line to run out to. */
  pointsOf(run) {
    const { steps, values } = run.curves[this.name];
    const levelOf = this.isLogarithmic ? Math.log10 : Number;
    const { first, last } = this.view;
    return steps
      .map((step, index) => ({ step, value: values[index], level: levelOf(values[index]) }))
      .filter((point) => Number.isFinite(point.level))
      .filter((point, at, all) => (all[at + 1] ?? point).step >= first && (all[at - 1] ?? point).step <= last);
  }

  draw() {
    const box = this.plot.getBoundingClientRect();
    this.right = box.width - margin.right;
    this.bottom = box.height - margin.bottom;
    this.lines = this.view.runs
      .filter((run) => run.isShown && run.curves[this.name])
      .map((run) => ({ run, points: this.pointsOf(run) }));
    const all = this.lines.flatMap((line) => line.points);
    const inView = all.filter((point) => this.isInView(point));
    [this.low, this.high] = paddedRange((inView.length > 1 ? inView : all).map((point) => point.level));
    this.marks = this.view.marks.filter((mark) => (mark.run?.isShown ?? true) && this.isInView(mark));

    // An inner svg clips what it holds, and this one keeps the outer one's coordinates.
    const frame = { x: margin.left - 4, y: 0, width: this.right - margin.left + 8, height: this.bottom };
    const viewBox = Object.values(frame).join(" ");
    const curves = this.lines.flatMap((line, index) => {
      const covers = this.lines.slice(index + 1).filter((later) => isCovered(line.points, later.points));
      return this.curve(line, covers.length);
    });
    const others = this.view.runs.filter((run) => this.view.hasBackdrop && !run.isShown && run.curves[this.name]);
    const backdrop = others.map((run) => svg("path", { class: "backdrop", d: this.outline(this.pointsOf(run)) }));
    this.overlay = svg("g");
    this.plot.replaceChildren(
      this.axes(),
      svg("svg", { ...frame, viewBox }, backdrop, this.marks.map((mark) => this.mark(mark)), curves),
      this.overlay,
    );
    this.tip.hidden = true;
  }

  axes() {
    const levels = (this.isLogarithmic ? logarithmicTicks : linearTicks)(this.low, this.high, 5);
    const across = levels.flatMap((level) => {
      const y = this.yOf(level);
      const label = this.isLogarithmic ? tickLabel(10 ** level) : tickLabel(level, Math.abs(this.high));
      return [
        svg("line", { class: "rule", x1: margin.left, x2: this.right, y1: y, y2: y }),
        svg("text", { x: margin.left - 7, y: y + 4, "text-anchor": "end" }, label),
      ];
    });
    const steps = linearTicks(this.view.first, this.view.last, 6, 1);
    const areThousands = steps.every((step) => step % 1000 === 0);
    const along = steps.map((step) => {
      const label = areThousands && step > 0 ? `${step / 1000}k` : String(step);
      return svg("text", { x: this.xOf(step), y: this.bottom + 15, "text-anchor": "middle" }, label);
    });
    return svg("g", {}, across, along);
  }

  /** It also draws a single point, as a line of no length. */
  outline(points) {
    const places = points.map(({ step, level }) => `${this.xOf(step).toFixed(1)},${this.yOf(level).toFixed(1)}`);
    return places.length > 0 ? `M${places.join("L")}h0` : "";
  }

  /** A line is wider for each that is drawn over it, so identical runs do not hide each other. */
  curve({ run, points }, linesAbove) {
    const places = points.map((point) => [this.xOf(point.step), this.yOf(point.level)]);
    const width = (1.4 + Math.min(linesAbove, 2) * 2) * (points.length > 1000 ? 0.8 : 1);
    const dots = places.length > 30 ? [] : places;
    return [
      svg("path", { class: "curve", d: this.outline(points), stroke: run.colour, "stroke-width": width }),
      ...dots.map(([cx, cy]) => svg("circle", { cx, cy, r: 1.5 + width / 2, fill: run.colour })),
    ];
  }

  mark({ kind, step, run }) {
    const x = this.xOf(step);
    if (kind === "warning" || kind === "fault") return svg("path", { class: kind, d: `M${x},9l-4,-8h8z` });
    return svg("line", { class: kind, x1: x, x2: x, y1: 0, y2: this.bottom, stroke: run?.colour ?? "" });
  }

  /** Where many steps share a pixel, the height decides, so a spike can be pointed at. */
  nearestPoint(pointer) {
    const points = this.lines.flatMap((line) => line.points).filter((point) => this.isInView(point));
    const distance = (point) =>
      Math.hypot(this.xOf(point.step) - pointer.x, (this.yOf(point.level) - pointer.y) / 20);
    return points.reduce((best, point) => (distance(point) < distance(best) ? point : best), points[0]);
  }

  hover(pointer) {
    this.clearHover();
    if (this.dragStart !== null) {
      const x = Math.min(this.dragStart, pointer.x);
      const width = Math.abs(this.dragStart - pointer.x);
      this.overlay.append(svg("rect", { class: "selection", x, width, y: 0, height: this.bottom }));
      return;
    }
    const step = this.nearestPoint(pointer)?.step;
    if (step === undefined) return;
    const x = this.xOf(step);
    this.overlay.append(svg("line", { class: "cursor", x1: x, x2: x, y1: 0, y2: this.bottom }));
    const closer = (best, point) => (Math.abs(point.step - step) < Math.abs(best.step - step) ? point : best);
    const rows = this.lines.map(({ run, points }) => {
      const point = points.reduce(closer, points[0]);
      if (!point || Math.abs(this.xOf(point.step) - x) > 30) return null;
      const dot = { cx: this.xOf(point.step), cy: this.yOf(point.level), r: 4, fill: run.colour };
      this.overlay.append(svg("circle", dot));
      const elsewhere = point.step !== step && html("small", {}, ` at step ${point.step}`);
      return html("p", {}, runLabel(run), " ", html("b", {}, rounded(point.value, 8)), elsewhere);
    });
    const notes = this.marks
      .filter((mark) => mark.step === step || Math.abs(this.xOf(mark.step) - pointer.x) < 4)
      .slice(0, 4)
      .map((mark) => html("p", { class: "faint" }, mark.text));
    this.tip.replaceChildren(html("b", {}, `step ${step}`), ...rows.filter(Boolean), ...notes);
    this.tip.hidden = false;
    const left = x < this.right / 2 ? x + 24 : x - this.tip.offsetWidth;
    this.tip.style.left = `${Math.max(left, -this.node.offsetLeft)}px`;
  }

  clearHover() {
    this.overlay.replaceChildren();
    this.tip.hidden = true;
  }

  endDrag(x) {
    const start = this.dragStart;
    this.dragStart = null;
    this.overlay.replaceChildren();
    if (start === null || Math.abs(x - start) < 6) return;
    const { first, last } = this.view;
    const stepAt = (place) => first + ((place - margin.left) / (this.right - margin.left)) * (last - first);
    this.view.zoom(Math.floor(stepAt(Math.min(start, x))), Math.ceil(stepAt(Math.max(start, x))));
  }
}
