// Lines over time.

import { h, show, svg, update } from "./dom.js";
import { count, short } from "./format.js";

/** @import { Point } from "./api.js" */
/** @typedef {{label: string, key: Exclude<keyof Point, "seconds_ago">, tone: string, dashed?: boolean}} Series */

const [HEIGHT, TOP, BOTTOM, LEFT, RIGHT] = [200, 12, 26, 52, 24];

/**
 * @param {[number, number][]} points
 * @param {number} floor
 * @param {string} tone
 */
function trace(points, floor, tone, dashed = false) {
  const [first, last] = [points[0], points.at(-1)];
  if (!first || !last) return null;
  const path = points.map(([x, y]) => `${x.toFixed(1)},${y.toFixed(1)}`).join(" ");
  const area = !dashed && svg("polygon", { class: "area", points: `${first[0]},${floor} ${path} ${last[0]},${floor}` });
  return svg("g", { class: tone }, area, svg("polyline", { class: dashed ? "line dashed" : "line", points: path }));
}

/** @param {number[]} rates One for each second, the newest last. */
export function sparkline(rates) {
  const top = Math.max(...rates);
  /** @type {[number, number][]} */
  const points = rates.map((rate, index) => [119 - (rates.length - 1 - index) * 2, 26 - (23 * rate) / top]);
  const line = top > 0 && trace(points, 26, "accent");
  return svg(
    "svg",
    { width: 120, height: 28, "aria-hidden": "true" },
    svg("path", { class: "rule", d: "M0 26.5H120" }),
    line,
  );
}

/**
 * A round number at or above `value`, whose half is round too.
 * @param {number} value
 */
function ceiling(value) {
  const unit = 10 ** Math.floor(Math.log10(Math.max(1, value)));
  return ([2, 3, 4, 6, 8, 10].find((step) => step * unit >= value) ?? 10) * unit;
}

/**
 * The legend gives the newest values, or those under the pointer.
 * @param {string} title
 * @param {Series[]} series
 */
export function chart(title, series) {
  const [plot, legend] = [h("div", { class: "plot" }), h("span", { class: "row" })];
  /** @type {Point[]} */
  let history = [];
  /** @type {number | null} */
  let pointer = null;

  const draw = () => {
    const width = Math.max(plot.clientWidth, 200);
    const span = [60, 120].find((seconds) => (history[0]?.seconds_ago ?? 0) <= seconds) ?? 300;
    const points = history.filter((point) => point.seconds_ago <= span);
    const top = ceiling(Math.max(0, ...points.flatMap((point) => series.map(({ key }) => point[key] ?? 0))));
    /** @param {number} seconds */
    const x = (seconds) => width - RIGHT - ((width - LEFT - RIGHT) * seconds) / span;
    /** @param {number} value */
    const y = (value) => HEIGHT - BOTTOM - ((HEIGHT - TOP - BOTTOM) * value) / top;
    const rules = [0, top / 2, top].flatMap((value) => [
      svg("path", { class: "rule", d: `M${LEFT} ${y(value)}H${width - RIGHT}` }),
      svg("text", { x: LEFT - 8, y: y(value) + 4, "text-anchor": "end" }, short(value)),
    ]);
    const times = (span === 300 ? [300, 240, 180, 120, 60, 0] : [span, span / 2, 0]).map((seconds) => {
      const text = seconds % 60 ? `−${seconds} s` : `−${seconds / 60} min`;
      return svg("text", { x: x(seconds), y: HEIGHT - 7, "text-anchor": "middle" }, seconds ? text : "now");
    });
    const lines = series.map(({ key, tone, dashed }) => {
      const known = points.filter((point) => point[key] !== null);
      return trace(
        known.map((point) => [x(point.seconds_ago), y(point[key] ?? 0)]),
        y(0),
        tone,
        dashed,
      );
    });
    const pointed = points.find((point) => pointer !== null && x(point.seconds_ago) >= pointer);
    const cursor = pointed && svg("path", { class: "cursor", d: `M${x(pointed.seconds_ago)} ${TOP}V${y(0)}` });
    show(
      plot,
      svg(
        "svg",
        { width, height: HEIGHT, role: "img", "aria-label": title },
        ...rules,
        ...times,
        ...lines.reverse(),
        cursor,
      ),
    );
    const point = pointed ?? points.at(-1);
    update(
      legend,
      ...series.map(({ label, key, tone }) =>
        h("span", { class: `key ${tone}` }, `${label} `, h("b", {}, count(point?.[key] ?? null))),
      ),
    );
  };

  plot.addEventListener("pointermove", (event) => {
    pointer = event.clientX - plot.getBoundingClientRect().left;
    draw();
  });
  plot.addEventListener("pointerleave", () => {
    pointer = null;
    draw();
  });
  new ResizeObserver(draw).observe(plot);
  const header = h("header", { class: "row" }, h("h2", {}, title), h("span", { class: "spacer" }), legend);
  /** @param {Point[]} points */
  const fill = (points) => {
    history = points;
    draw();
  };
  return { element: h("section", { class: "card" }, header, plot), fill };
}
