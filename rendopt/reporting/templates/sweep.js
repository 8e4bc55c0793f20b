const { keys, trials } = data;
const titles = [...keys, "status", "final loss", "steps taken", "seconds", "message"];
const [STATUS, LOSS] = [keys.length, keys.length + 1];
const body = $("trials").tBodies[0], head = $("trials").tHead.rows[0];
const last = trials.reduce((most, trial) => Math.max(most, trial.steps ?? 0), 1);
const chart = new Chart($("loss"), [], { last, log: true, height: 340, legend: false });
let sorted = { column: LOSS, sign: 1 }, drawn = [];

for (const trial of trials) {
  const { settings, status, loss, steps, seconds, message, report } = trial;
  const link = (parent, text) => add(parent, report ? "a" : "span", report ? { href: report } : {}, text);
  trial.cells = [...settings, status, loss, steps, seconds, message];
  trial.label = keys.flatMap((key, k) => (settings[k] === "" ? [] : `${key.split(".").pop()}=${settings[k]}`)).join("  ");
  trial.text = `${trial.label} ${status} ${message}`.toLowerCase();
  trial.row = add(body, "tr");
  for (const value of settings) add(trial.row, "td", {}, value);
  link(add(trial.row, "td"), status).className = status;
  for (const text of [loss == null ? "" : short(loss), steps ?? "", seconds?.toFixed(1) ?? ""]) add(trial.row, "td", { class: "tight" }, text);
  add(trial.row, "td", message ? { class: "note" } : {}, message);
  if (trial.picture) {
    trial.card = add($("cards"), "figure");
    add(link(trial.card, ""), "img", { src: trial.picture, alt: trial.label });
    add(trial.card, "figcaption", {}, trial.label);
    add(trial.card, "figcaption", { class: status }, `${status}, loss ${short(loss)}`);
  }
  for (const node of [trial.row, trial.card ?? {}]) {
    node.onpointerenter = () => pick(trial);
    node.onpointerleave = () => pick(null);
  }
}

function pick(trial) {
  for (const node of document.querySelectorAll(".picked")) node.classList.remove("picked");
  for (const node of [trial?.row, trial?.card, chart.paths[drawn.indexOf(trial)]]) node?.classList.add("picked");
  $("loss").classList.toggle("picking", drawn.includes(trial));
  $("pointed").textContent = trial ? `${trial.label}: ${trial.status}, loss ${short(trial.loss)}` : "\u00a0";
}

function compare(a, b) {
  const [x, y] = [a, b].map((trial) => trial.cells[sorted.column]);
  if (x == null || y == null) return (x == null) - (y == null);
  const numbers = typeof x === "number" && typeof y === "number";
  return sorted.sign * (numbers ? x - y : String(x).localeCompare(y, undefined, { numeric: true }));
}

const valuesOf = (column) => [...new Set(trials.map((trial) => trial.cells[column]))];

function show() {
  const words = $("filter").value.toLowerCase().split(/\s+/);
  const kept = trials.filter((trial) => words.every((word) => trial.text.includes(word))).sort(compare);
  body.replaceChildren(...kept.map((trial) => trial.row));
  $("cards").replaceChildren(...kept.flatMap((trial) => trial.card ?? []));
  [...head.cells].forEach((cell, k) => (cell.ariaSort = k !== sorted.column ? null : sorted.sign > 0 ? "ascending" : "descending"));
  const by = Number($("by").value), values = valuesOf(by);
  $("legend").replaceChildren();
  values.forEach((value, k) => add($("legend"), "span", { style: `--color: ${color(k)}` }, value === "" ? "not set" : value));
  drawn = kept.filter((trial) => trial.curve);
  chart.lines = drawn.map((trial) => ({ ...trial.curve, color: color(values.indexOf(trial.cells[by])) }));
  $("loss").classList.toggle("many", drawn.length > 12);
  chart.draw();
}

titles.forEach((title, column) => {
  add(head, "th", {}, title).onclick = () => {
    sorted = { column, sign: column === sorted.column ? -sorted.sign : 1 };
    show();
  };
  const count = column <= STATUS && valuesOf(column).length;
  if (column === STATUS || (count > 1 && count <= 8)) add($("by"), "option", { value: column }, title);
});
chart.svg.onpointerover = (event) => pick(drawn[chart.paths.indexOf(event.target)]);
chart.svg.onpointerleave = () => pick(null);
$("filter").oninput = $("by").oninput = show;
show();
