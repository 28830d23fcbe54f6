const PLOT = { width: 400, height: 205, left: 52, right: 392, top: 8, bottom: 183 };

function bar(label, amount, whole, tone) {
  const fill = el("div", { class: tone, "data-share": whole ? amount / whole : 0 });
  fill.style.width = `${100 * fill.dataset.share}%`;
  const figure = [count(amount), toned("quiet", whole ? ` · ${percent(amount / whole)}` : "")];
  return el("div", {}, row(label, figure), el("div", { class: "track" }, fill));
}

function linearScale(values) {
  const most = Math.max(...values) || 1;
  const power = 10 ** Math.floor(Math.log10(most / 4));
  const step = [1, 2, 5, 10].find((factor) => 4 * factor * power >= most) * power;
  const steps = Math.ceil(most / step);
  return { ticks: Array.from({ length: steps + 1 }, (_, n) => n * step), place: (value) => value / (steps * step) };
}

// Hits and misses lie several powers of ten apart.
function logScale(values) {
  const low = Math.floor(Math.log10(Math.min(...values)));
  const high = Math.max(Math.ceil(Math.log10(Math.max(...values))), low + 1);
  return {
    ticks: Array.from({ length: high - low + 1 }, (_, n) => 10 ** (low + n)),
    place: (value) => (Math.log10(value) - low) / (high - low),
  };
}

// Each series has a name, a tone and points of [time, value].
function chart(title, series, scaleOf, format) {
  const points = series.flatMap((one) => one.points);
  if (!points.length) return note("Nothing to show yet.");
  const times = points.map(([time]) => time);
  const [first, last] = [Math.min(...times), Math.max(...times)];
  const scale = scaleOf(points.map(([, value]) => value));
  const x = (time) => PLOT.left + (PLOT.right - PLOT.left) * (last > first ? (time - first) / (last - first) : 0.5);
  const y = (value) => PLOT.bottom - (PLOT.bottom - PLOT.top) * scale.place(value);
  const grid = scale.ticks.flatMap((tick) => [
    shape("line", { x1: PLOT.left, x2: PLOT.right, y1: y(tick), y2: y(tick) }),
    shape("text", { x: PLOT.left - 6, y: y(tick) + 4, "text-anchor": "end" }, format(tick)),
  ]);
  const ends = [
    shape("text", { x: PLOT.left, y: PLOT.height - 4 }, clock(first)),
    shape("text", { x: PLOT.right, y: PLOT.height - 4, "text-anchor": "end" }, clock(last)),
  ];
  const dot = (name, [time, value]) =>
    shape("circle", { cx: x(time), cy: y(value), r: 2 }, shape("title", {}, `${clock(time)} ${name}: ${format(value)}`));
  const lines = series.map(({ name, tone, points }) =>
    shape(
      "g",
      { class: tone },
      shape("polyline", { points: points.map(([time, value]) => `${x(time)},${y(value)}`).join(" ") }),
      points.map((point) => dot(name, point)),
    ),
  );
  const key = ({ name, tone }) => toned(tone, `${tone.includes("dashed") ? "┄" : "━"} ${name}`);
  const frame = { viewBox: `0 0 ${PLOT.width} ${PLOT.height}`, role: "img", "aria-label": title };
  return [shape("svg", frame, grid, ends, lines), el("div", { class: "legend" }, series.map(key))];
}
