// Every pipeline of the process.

import { call, poll } from "./api.js";
import { sparkline } from "./chart.js";
import { empty, h, notice, show, tile, update } from "./dom.js";
import { bytes, count, link, pill, plural, rate } from "./format.js";

/** @import { Process, Summary } from "./api.js" */
/** @import { Context } from "./main.js" */

/** @param {Context} context */
export function overview({ signal, process }) {
  const tiles = h("dl", { class: "tiles" });
  const notices = h("div", { class: "stack", hidden: true });
  const filter = h("input", {
    type: "search",
    placeholder: "Filter by name or state",
    "aria-label": "Filter by name or state",
  });
  const figures = ["Rate", "Backlog", "Delivered", "Dead letters"].map((title) => h("th", { class: "number" }, title));
  const head = h("tr", {}, h("th", {}, "Pipeline"), h("th", {}, "State"), h("th", {}, "Last minute"), ...figures);
  const body = h("tbody");
  const none = h("div");
  /** @type {Map<string, ReturnType<typeof row>>} */
  let rows = new Map();
  /** @type {Summary[]} */
  let all = [];

  // Rows are kept from one second to the next, so that the keyboard's focus stays where it is.
  const draw = () => {
    const wanted = filter.value.trim().toLowerCase();
    const shown = all.filter(({ name, state }) => name.toLowerCase().includes(wanted) || state === wanted);
    rows = new Map(shown.map(({ name }) => [name, rows.get(name) ?? row(name)]));
    for (const pipeline of shown) rows.get(pipeline.name)?.fill(pipeline);
    const elements = [...rows.values()].map(({ element }) => element);
    if (elements.length !== body.rows.length || elements.some((element, index) => element !== body.rows[index]))
      show(body, ...elements);
    const why = all.length ? "No name or state fits the filter." : "Add a pipeline file, and reload the process.";
    update(none, !shown.length && empty("No pipelines", why));
  };
  filter.addEventListener("input", draw);

  const refresh = async () => {
    all = await call("GET", "/pipelines", { signal });
    const invalid = process().invalid_files;
    update(tiles, ...totals(all, process()));
    update(notices, ...invalid.map(({ error }) => notice("warn", "Not reloaded.", error)));
    notices.hidden = !invalid.length;
    draw();
  };
  // The frame says when the process does not answer.
  poll(signal, refresh, () => {});

  const table = h("table", { class: "pipelines" }, h("thead", {}, head), body);
  const title = h("div", { class: "row" }, h("h1", {}, "Pipelines"), h("span", { class: "spacer" }), filter);
  return h(
    "div",
    { class: "stack" },
    title,
    tiles,
    notices,
    h("div", { class: "card" }, h("div", { class: "scrolls" }, table), none),
  );
}

/**
 * @param {Summary[]} all
 * @param {Process} process
 */
function totals(all, { buffered_bytes, max_buffered_bytes }) {
  /** @param {(pipeline: Summary) => number | null} figure */
  const sum = (figure) => all.reduce((total, pipeline) => total + (figure(pipeline) ?? 0), 0);
  const others = ["failed", "stalled", "paused", "starting", "stopping", "finished"]
    .map((state) => ({ state, number: sum((own) => Number(own.state === state)) }))
    .filter(({ number }) => number > 0);
  const states = others.map(({ state, number }) => `${number} ${state}`).join(", ");
  const dead = sum((own) => own.dead_lettered);
  return [
    tile("Running", `${sum((own) => Number(own.state === "running"))} of ${all.length}`, states || "All is well"),
    tile("Rate", rate(Math.round(sum((own) => own.rate) * 10) / 10), `${count(sum((own) => own.delivered))} delivered`),
    tile("Backlog", count(sum((own) => own.backlog)), "waiting at the sources"),
    tile(
      "In flight",
      count(sum((own) => own.in_flight)),
      max_buffered_bytes ? `${bytes(buffered_bytes ?? 0)} of ${bytes(max_buffered_bytes)}` : "read and not settled",
    ),
    tile("Dead letters", count(dead), "since the process started", dead ? "bad" : ""),
  ];
}

/** @param {string} name */
function row(name) {
  const [problem, state, trend] = [h("p"), h("td"), h("td", { class: "trend" })];
  const figures = [0, 1, 2, 3].map(() => h("td", { class: "number" }));
  const element = h(
    "tr",
    {},
    h("th", { scope: "row" }, h("a", { href: link(name) }, name), problem),
    state,
    trend,
    ...figures,
  );
  /** @param {Summary} own */
  const fill = (own) => {
    const restarts = own.restarts ? `${plural(own.restarts, "restart")} · ` : "";
    problem.className = own.state === "failed" ? "toned bad" : "quiet";
    problem.title = own.last_error ?? "";
    update(problem, own.last_error && restarts + own.last_error);
    update(state, pill(own.state));
    update(trend, sparkline(own.trend));
    const dead = h("span", { class: own.dead_lettered ? "toned bad" : "quiet" }, count(own.dead_lettered));
    const texts = [rate(own.rate), count(own.backlog), count(own.delivered), dead];
    for (const [index, cell] of figures.entries()) update(cell, texts[index]);
  };
  return { element, fill };
}
