// A pipeline's nodes from left to right, with the rate on each edge.

import { svg } from "./dom.js";
import { clip, count, link, short } from "./format.js";

/** @import { Edge, GraphNode, Pipeline } from "./api.js" */
/** @typedef {{left: number, right: number, y: number}} Spot */

const [WIDTH, HEIGHT, GAP, LANE, MARGIN, BEND] = [168, 62, 100, 96, 22, 36];
/** @type {Record<string, string>} */
const LAMPS = { up: "good", blocked: "warn", down: "bad" };

/**
 * Each input and each output has a lane, and what they share lies in the middle.
 * @param {Pipeline} pipeline
 */
function layOut({ nodes, edges }) {
  /** @param {string} role */
  const all = (role) => nodes.flatMap((node, index) => (node.role === role ? [index] : []));
  const [sources, sinks] = [all("source"), all("sink")];
  const lanes = Math.max(sources.length, sinks.length);
  const lane = nodes.map(() => (lanes - 1) / 2);
  /** @type {(ends: number[], near: "from" | "to", far: "from" | "to") => void} */
  const spread = (ends, near, far) => {
    for (const [order, end] of ends.entries()) {
      for (let at = /** @type {number | null} */ (end); at !== null && ends.length > 1; ) {
        lane[at] = order + (lanes - ends.length) / 2;
        /** @type {number | null} */
        const next = edges.find((edge) => edge[near] === at)?.[far] ?? null;
        at = edges.filter((edge) => edge[far] === next).length === 1 ? next : null;
      }
    }
  };
  spread(sources, "from", "to");
  spread(sinks, "to", "from");

  // Edges come in the order of the flow.
  const column = nodes.map(() => 0);
  for (const { from, to } of edges) column[to] = Math.max(column[to] ?? 0, from === null ? 0 : (column[from] ?? 0) + 1);
  const last = Math.max(...column);
  const spots = nodes.map(({ role }, index) => {
    const left = MARGIN + (role === "sink" || role === "dlq" ? last : (column[index] ?? 0)) * (WIDTH + GAP);
    const y = MARGIN + HEIGHT / 2 + LANE * (role === "dlq" ? lanes - 0.12 : (lane[index] ?? 0));
    return role === "junction"
      ? { left: left + WIDTH / 2, right: left + WIDTH / 2, y }
      : { left, right: left + WIDTH, y };
  });
  const height = Math.max(...spots.map(({ y }) => y)) + HEIGHT / 2 + MARGIN - 8;
  return { spots, width: 2 * MARGIN + last * (WIDTH + GAP) + WIDTH, height };
}

/**
 * @param {string} pipeline
 * @param {GraphNode} node
 * @param {Spot} spot
 */
function drawNode(pipeline, { id, role, type, place }, { left, y }) {
  if (role === "junction") return { element: svg("circle", { class: "arrow", cx: left, cy: y, r: 4 }), fill: () => {} };
  const [top, lamp, hint] = [
    y - HEIGHT / 2,
    svg("circle", { cx: left + WIDTH - 13, cy: y - HEIGHT / 2 + 14 }),
    svg("title"),
  ];
  const lines =
    role === "step"
      ? [
          ["title", type, 28],
          ["small", id, 45],
        ]
      : [
          ["small", id, 18],
          ["title", place ?? type, 36],
          ["small", place ? type : "", 52],
        ];
  const texts = lines.map(([style, text, at]) =>
    svg("text", { class: style, x: left + 12, y: top + Number(at) }, clip(String(text), style === "title" ? 17 : 22)),
  );
  const box = svg("rect", { class: "box", x: left, y: top, width: WIDTH, height: HEIGHT, rx: 9 });
  const href = link(pipeline, `tap/${encodeURIComponent(id)}`);
  const element = svg("a", { class: `node ${role}`, href }, hint, box, ...texts, lamp);
  /** @param {GraphNode} now */
  const fill = ({ connection }) => {
    lamp.setAttribute("class", `lamp ${LAMPS[connection ?? ""] ?? ""}`);
    lamp.setAttribute("r", connection ? "3.5" : "0");
    hint.textContent = `Tap ${id}: ${[type, place, connection && `connection ${connection}`].filter(Boolean).join(", ")}`;
  };
  return { element, fill };
}

/**
 * An edge bends at the end that it shares with others, and has its rate on the straight part.
 * @param {Edge} edge
 * @param {Edge[]} edges
 * @param {Spot[]} spots
 */
function drawEdge(edge, edges, spots) {
  const to = spots[edge.to] ?? { left: 0, right: 0, y: 0 };
  const from = spots[edge.from ?? -1] ?? { left: 0, right: to.left - GAP - WIDTH / 2, y: to.y };
  const merges = edges.filter((other) => other.to === edge.to).length > 1;
  const [end, bend] = [to.left - 7, from.y === to.y ? 0 : BEND];
  const start = merges ? end - bend : from.right;
  const d = `M${from.right} ${from.y}H${start}C${start + bend / 2} ${from.y} ${start + bend / 2} ${to.y} ${start + bend} ${to.y}H${end}`;
  const [x, y] = merges ? [(from.right + start) / 2, from.y] : [(from.right + bend + end) / 2, to.y];
  const [label, hint] = [svg("text", { class: "rate", x, y: y - 8 }), svg("title")];
  const when = edge.when && (edge.when === "else" ? "else" : `when ${edge.when}`);
  const caption =
    when &&
    svg("text", { class: "small", x: to.left + 2, y: to.y - HEIGHT / 2 - 6 }, clip(when, 28), svg("title", {}, when));
  const origin =
    edge.from === null &&
    svg("text", { class: "small", x: from.right - 10, y: to.y + 4, "text-anchor": "end" }, "Rows that fail");
  const element = svg(
    "g",
    {},
    hint,
    svg("path", { class: "wire", d }),
    svg("path", { class: "arrow", d: `M${end} ${to.y - 4}l7 4-7 4z` }),
    label,
    caption,
    origin,
  );
  /** @param {Edge} now */
  const fill = (now) => {
    element.setAttribute("class", now.rate > 0 ? `edge moving ${edge.from === null ? "bad" : "accent"}` : "edge");
    label.textContent = `${short(now.rate < 10 ? now.rate : Math.round(now.rate))}/s`;
    hint.textContent = `${count(now.count)} in all`;
  };
  return { element, fill };
}

/** @param {Pipeline} pipeline */
export function graph(pipeline) {
  const { spots, width, height } = layOut(pipeline);
  const nodes = pipeline.nodes.map((node, index) => drawNode(pipeline.name, node, /** @type {Spot} */ (spots[index])));
  const edges = pipeline.edges.map((edge) => drawEdge(edge, pipeline.edges, spots));
  const parts = [...edges, ...nodes].map(({ element }) => element);
  const element = svg(
    "svg",
    { class: "graph", viewBox: `0 0 ${width} ${height}`, role: "group", "aria-label": "The pipeline's nodes" },
    ...parts,
  );
  // It shrinks a little to fit, and then scrolls.
  element.style.width = `clamp(${width * 0.75}px, 100%, ${width}px)`;
  /** @param {Pipeline} now */
  const fill = (now) => {
    for (const [index, node] of now.nodes.entries()) nodes[index]?.fill(node);
    for (const [index, edge] of now.edges.entries()) edges[index]?.fill(edge);
  };
  return { element, fill };
}

/**
 * What a graph is drawn from, without what changes by the second.
 * @param {Pipeline} pipeline
 */
export function shapeOf({ nodes, edges }) {
  return JSON.stringify([
    nodes.map(({ id, type, place }) => [id, type, place]),
    edges.map(({ from, to, when }) => [from, to, when]),
  ]);
}
