// What is flowing through one pipeline.

import { chart } from "./chart.js";
import { h, show, tile, update } from "./dom.js";
import { count, rate } from "./format.js";
import { graph, shapeOf } from "./graph.js";

/** @import { Screen } from "./pipeline.js" */

/** @type {Screen} */
export function flow(_context, first) {
  let [shape, drawn] = [shapeOf(first), graph(first)];
  const [tiles, frame] = [h("dl", { class: "tiles" }), h("div", { class: "padded scrolls" }, drawn.element)];
  const rates = chart("Records a second", [
    { label: "Delivered", key: "delivered", tone: "accent" },
    { label: "Read", key: "read", tone: "info", dashed: true },
    { label: "Dead", key: "dead_lettered", tone: "bad" },
  ]);
  const backlog = chart("Backlog", [{ label: "Waiting", key: "backlog", tone: "warn" }]);
  const header = h(
    "header",
    { class: "row" },
    h("h2", {}, "Graph"),
    h("span", { class: "spacer" }),
    h("span", { class: "quiet" }, "Choose a node to tap it"),
  );
  return {
    element: h(
      "div",
      { class: "stack" },
      tiles,
      h("section", { class: "card" }, header, frame),
      h("div", { class: "charts" }, rates.element, backlog.element),
    ),
    fill(now) {
      update(
        tiles,
        tile("Rate", rate(now.rate), `${count(now.delivered)} delivered`),
        tile("Read", count(now.read), `${count(now.filtered)} filtered`),
        tile("Backlog", count(now.backlog), now.backlog === null ? "not known" : "waiting at the source"),
        tile("In flight", count(now.in_flight), "read and not settled"),
        tile("Dead letters", count(now.dead_lettered), "since the process started", now.dead_lettered ? "bad" : ""),
      );
      if (shape !== shapeOf(now)) {
        [shape, drawn] = [shapeOf(now), graph(now)];
        show(frame, drawn.element);
      }
      drawn.fill(now);
      rates.fill(now.history);
      backlog.fill(now.history);
    },
  };
}
