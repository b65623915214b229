// A line chart of the last minutes, drawn as SVG.

/** @typedef {{ ago: number, value: number | null }} Point A null is a gap: nothing was read then. */

const SPANS = [60, 120, 300, 600, 900];
const [LEFT, TOP, BOTTOM] = [46, 6, 20];

/**
 * @param {string} tag
 * @param {Record<string, string | number>} attributes
 * @param {string} [text]
 */
function shape(tag, attributes, text = "") {
  const node = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, String(value));
  node.textContent = text;
  return node;
}

/**
 * The top of the axis: at least `most`, and twice a round number of `unit`s.
 * @param {number} most
 * @param {number} unit
 */
function ceiling(most, unit) {
  const half = Math.max(most / unit / 2, 1);
  const power = 10 ** Math.floor(Math.log10(half));
  return 2 * unit * power * ([1, 2, 3, 5].find((step) => step * power >= half) ?? 10);
}

/**
 * @param {HTMLElement} box
 * @param {Point[]} points Oldest first.
 * @param {{ title: string, label: (value: number) => string, units?: number[] }} axis
 */
export function drawChart(box, points, { title, label, units = [1] }) {
  const [width, height] = [box.clientWidth, box.clientHeight - 8];
  const span = SPANS.find((seconds) => seconds >= (points[0]?.ago ?? 0)) ?? Math.max(...SPANS);
  const shown = points.filter((point) => point.ago <= span);
  const most = Math.max(0, ...shown.map((point) => point.value ?? 0));
  const top = ceiling(most, units.findLast((unit) => unit <= most / 2) ?? 1);
  const x = (/** @type {number} */ ago) => width - (ago / span) * (width - LEFT);
  const y = (/** @type {number} */ value) => TOP + (1 - value / top) * (height - TOP - BOTTOM);

  const svg = shape("svg", { role: "img", "aria-label": `${title}, last ${span / 60} min` });
  for (const value of [0, top / 2, top]) {
    svg.append(
      shape("line", { class: "grid", x1: LEFT, x2: width, y1: y(value), y2: y(value) }),
      shape("text", { x: LEFT - 6, y: y(value) + 4, "text-anchor": "end" }, label(value)),
    );
  }
  svg.append(
    shape("text", { x: LEFT, y: height - 3 }, `${span / 60} min ago`),
    shape("text", { x: width, y: height - 3, "text-anchor": "end" }, "now"),
  );

  /** @type {[number, number][][]} */
  const runs = [[]];
  for (const { ago, value } of shown) {
    if (value === null) runs.push([]);
    else runs.at(-1)?.push([x(ago), y(value)]);
  }
  for (const run of runs.filter((each) => each.length > 0)) {
    // The first point comes twice, so that a lone one is drawn as a dot.
    const line = `M${run[0]}L${run.join("L")}`;
    svg.append(
      shape("path", { class: "area", d: `${line}V${y(0)}H${run[0]?.[0]}Z` }),
      shape("path", { class: "line", d: line }),
    );
  }
  box.replaceChildren(svg);
}
