const { frames, panels, last, stages } = data;
const tall = panels?.views === 1 && innerWidth > 880;
const charts = [new Chart($("loss"), data.loss, { last, stages, log: true, height: tall ? 440 : 260 })];
for (const { title, lines } of data.parameters) {
  const box = add($("parameters"), "div");
  add(box, "h3", {}, title);
  charts.push(new Chart(box, lines, { last, stages }));
}

if (frames.length) {
  const { width, height, gap, top } = panels;
  const canvases = Array.from({ length: panels.views }, () => {
    const box = add($("stage"), "div", { class: "wipe" });
    box.onpointerdown = box.onpointermove = (event) => {
      if (!event.buttons) return;
      box.setPointerCapture(event.pointerId);
      const { left, width } = box.getBoundingClientRect();
      $("wipe").value = (100 * (event.clientX - left)) / width;
      paint();
    };
    return add(box, "canvas", { width, height });
  });
  const sheets = frames.map((frame) => Object.assign(new Image(), { src: frame.source, onload: paint }));

  function paint() {
    const sheet = sheets[$("step").value], cut = Math.round((width * $("wipe").value) / 100);
    const zoom = sheet.naturalWidth / panels.sheet; // A large sheet was shrunk to fit the page.
    $("stage").style.setProperty("--at", `${$("wipe").value}%`);
    canvases.forEach((canvas, row) => {
      for (const [column, from, to] of [[0, 0, cut], [Number($("against").value), cut, width]]) {
        const box = [gap + column * (width + gap) + from, top + row * (height + gap), to - from, height];
        canvas.getContext("2d").drawImage(sheet, ...box.map((n) => n * zoom), from, 0, to - from, height);
      }
    });
  }

  function show() {
    const { step, loss } = frames[$("step").value];
    $("at").textContent = step == null ? "the result" : `step ${step}, loss ${short(loss)}`;
    for (const chart of charts) chart.mark(step ?? last);
    paint();
  }

  let timer = null;
  function pause() {
    clearInterval(timer);
    timer = null;
    $("play").textContent = "Play";
  }
  $("play").onclick = () => {
    if (timer) return pause();
    $("play").textContent = "Pause";
    timer = setInterval(() => {
      $("step").value = (Number($("step").value) + 1) % frames.length;
      show();
      if ($("step").value === $("step").max) pause();
    }, 160);
  };
  $("step").oninput = () => (pause(), show());
  $("wipe").oninput = $("against").oninput = paint;
  show();
}
