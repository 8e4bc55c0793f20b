const $ = (id) => document.getElementById(id);
const color = (k) => `var(--c${k % 8})`;
const short = (x, digits = 3) => {
  if (x == null) return "none";
  const plain = x === 0 || (Math.abs(x) >= 1e-3 && Math.abs(x) < 1e6);
  const rounded = Number(x.toPrecision(digits));
  return plain ? String(rounded) : rounded.toExponential();
};

function add(parent, tag, attributes = {}, text = "") {
  const space = tag === "svg" ? "http://www.w3.org/2000/svg" : parent.namespaceURI;
  const node = parent.appendChild(document.createElementNS(space, tag));
  for (const [key, value] of Object.entries(attributes)) node.setAttribute(key, value);
  node.textContent = text;
  return node;
}

function ticks(low, high, most, least = 0) {
  const unit = 10 ** Math.floor(Math.log10((high - low) / most));
  const gap = Math.max(least, unit * ([1, 2, 5].find((k) => (high - low) / (k * unit) <= most) ?? 10));
  const first = Math.ceil(low / gap);
  return Array.from({ length: Math.floor(high / gap) - first + 1 }, (_, k) => (first + k) * gap);
}

// Lines of {name, x, y} against the step, drawn again whenever the box changes its width.
class Chart {
  constructor(box, lines, options) {
    Object.assign(this, { box, lines, last: 1, stages: [], height: 200, legend: true }, options);
    box.classList.add("chart");
    this.svg = add(box, "svg", { width: "100%", height: this.height, role: "img" });
    this.labels = this.legend ? add(box, "div", { class: "legend" }) : null;
    this.draw();
    new ResizeObserver(() => box.clientWidth === this.width || this.draw()).observe(box);
  }

  draw() {
    const { svg, lines } = this, values = lines.flatMap((line) => line.y).filter((y) => y != null);
    const log = this.log && values.some((y) => y > 0) && values.every((y) => y >= 0);
    const lift = (y) => (y == null || (log && y <= 0) ? null : log ? Math.log10(y) : y);
    const heights = values.map(lift).filter((y) => y != null);
    let low = heights.reduce((a, b) => Math.min(a, b), heights[0] ?? 0);
    let high = heights.reduce((a, b) => Math.max(a, b), low);
    const margin = Math.max(0.04 * (high - low), 1e-4 * Math.abs(high)) || 1;
    [low, high] = log ? [Math.floor(low), Math.floor(high) + 1] : [low - margin, high + margin];
    this.width = this.box.clientWidth;
    const left = 52, right = this.width - 16, top = 8, bottom = this.height - 22, last = this.last || 1;
    const x = (this.x = (step) => left + ((right - left) * step) / last);
    const y = (height) => bottom - ((bottom - top) * (height - low)) / (high - low);
    const upright = (step, kind) => add(svg, "line", { class: kind, x1: x(step), x2: x(step), y1: top, y2: bottom });
    svg.replaceChildren();
    for (const tick of ticks(low, high, this.height / 36, log ? 1 : 0)) {
      add(svg, "line", { class: "rule", x1: left, x2: right, y1: y(tick), y2: y(tick) });
      add(svg, "text", { x: left - 6, y: y(tick) + 4, "text-anchor": "end" }, log ? `1e${tick}` : short(tick, 6));
    }
    for (const tick of ticks(0, last, Math.max(2, this.width / 70), 1))
      add(svg, "text", { x: x(tick), y: bottom + 16, "text-anchor": "middle" }, tick);
    for (const step of this.stages) upright(step - 0.5, "stage");
    this.paths = lines.map((line, k) => {
      const lifted = line.y.map(lift);
      const d = lifted.map((height, n) => {
        if (height == null) return "";
        const point = `${x(line.x[n]).toFixed(1)} ${y(height).toFixed(1)}`;
        return lifted[n - 1] == null ? `M${point}h0` : `L${point}`;
      });
      return add(svg, "path", { d: d.join(""), style: `stroke: ${line.color ?? color(k)}` });
    });
    this.cursor = this.legend ? upright(0, "cursor") : null;
    this.mark(this.step ?? this.last);
  }

  // Point at a step, and give each line's nearest value.
  mark(step) {
    if (!this.legend) return;
    this.step = step;
    for (const end of ["x1", "x2"]) this.cursor.setAttribute(end, this.x(step));
    this.labels.replaceChildren();
    this.lines.forEach((line, k) => {
      const nearest = line.x.reduce((best, x, n) => (Math.abs(x - step) < Math.abs(line.x[best] - step) ? n : best), 0);
      add(this.labels, "span", { style: `--color: ${color(k)}` }, `${line.name} ${short(line.y[nearest], 4)}`);
    });
  }
}
