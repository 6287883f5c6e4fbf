// Inspect, search and move, for any queue on a pipeline's broker.

import { pathOf } from "./api.js";
import { button, empty, field, form, h, notice, show, tile } from "./dom.js";
import { ago, bytes, count, plural } from "./format.js";
import { record } from "./record.js";
import { tasks } from "./task.js";

/** @import { Shown } from "./api.js" */
/** @import { Child } from "./dom.js" */
/** @import { Screen } from "./pipeline.js" */
/** @typedef {{value: string | null, count: number}} Count */
/** @typedef {{position: number, body: string, diff?: string}} Sample */
/** @typedef {{queue: string, type: string, total: number, read: number, matched: number, delivered: number, left: number, reasons: {count: number, reason: string}[], warnings: string[], samples?: Sample[]}} Report */
/** @typedef {{queue: string | null, reason: string | null, count: number}} Origin */
/** @typedef {Report & {messages: number, bytes: number, largest_bytes: number | null, oldest: string | null, newest: string | null, origins: Origin[], errors: Count[], routing_keys: Count[], content_types: Count[], by?: Count[]}} Inspection */

const MOST_ROWS = 10;

/**
 * @param {string} title
 * @param {Count[]} counts
 */
function ranking(title, counts = []) {
  if (counts.every(({ value }) => value === null)) return null;
  const rest = counts.slice(MOST_ROWS).reduce((sum, own) => sum + own.count, 0);
  const shown = [...counts.slice(0, MOST_ROWS), ...(rest ? [{ value: "All others", count: rest }] : [])];
  const most = Math.max(...shown.map((own) => own.count));
  const rows = shown.map((own) => {
    const share = h("div", { class: "share" });
    share.style.width = `${(100 * own.count) / most}%`;
    return h(
      "tr",
      {},
      h("th", { scope: "row", class: own.value === null && "quiet" }, own.value ?? "None"),
      h("td", {}, share),
      h("td", { class: "number" }, count(own.count)),
    );
  });
  return h("section", { class: "card" }, h("header", {}, h("h2", {}, title)), h("table", {}, h("tbody", {}, ...rows)));
}

/** @param {Report} report */
function remarks({ warnings, reasons }) {
  return [
    ...warnings.map((warning) => notice("warn", "Warning:", warning)),
    ...reasons.map(({ count, reason }) => notice("warn", `${plural(count, "message")} left alone:`, reason)),
  ];
}

/** @param {Inspection} found */
function inspection(found) {
  /** @param {string | null} time */
  const age = (time) => (time ? ago(Date.parse(time)) : "–");
  const origins = found.origins.map(({ queue, reason, count }) => ({
    value: [queue, reason].filter(Boolean).join(": ") || null,
    count,
  }));
  const tiles = [
    tile("Messages", count(found.messages), `of ${count(found.total)} in this ${found.type} queue`),
    tile("Size", bytes(found.bytes), `the largest has ${bytes(found.largest_bytes ?? 0)}`),
    tile("Oldest", age(found.oldest), found.newest ? `the newest ${age(found.newest)}` : "none has a time"),
  ];
  const lists = [
    ranking("Your grouping", found.by),
    ranking("Where and why they died", origins),
    ranking("Errors", found.errors),
    ranking("Routing keys", found.routing_keys),
    ranking("Content types", found.content_types),
  ];
  return [h("dl", { class: "tiles" }, ...tiles), h("div", { class: "counts" }, ...lists)];
}

/** @param {Sample} sample */
function sample({ position, body, diff }) {
  const tones = { "+": "toned good", "-": "toned bad" };
  const lines = diff
    ?.split("\n")
    .filter((line) => !line.startsWith("@@"))
    .map((line) => h("div", { class: Reflect.get(tones, line.charAt(0)) }, line));
  return h("div", {}, h("h3", {}, `Message ${count(position)}`), h("pre", {}, ...(lines ?? [body])));
}

/** @type {Screen} */
export function queues(_context, { name, nodes }) {
  const brokers = nodes.filter(({ type }) => type === "rabbitmq");
  if (!brokers.length)
    return {
      element: h(
        "div",
        { class: "card" },
        empty(
          "This pipeline has no queue",
          "The queue tools use the connection of a source, sink or DLQ of type rabbitmq.",
        ),
      ),
    };

  /** @param {string} placeholder */
  const jq = (placeholder) => h("input", { class: "mono", placeholder, spellcheck: "false" });
  const node = h("select", {}, ...brokers.map(({ id }) => h("option", { value: id }, id)));
  const [queue, to] = [
    h("input", { required: true, placeholder: "orders.dead" }),
    h("input", { required: true, placeholder: "orders.retry" }),
  ];
  const [where, by, edit] = [jq('.region == "eu"'), jq(".customer"), jq(".retries = 0")];
  const limit = h("input", { type: "number", min: 1, placeholder: "All" });
  const restartTtl = h("input", { type: "checkbox" });
  const [task, results] = [tasks(), h("div", { class: "stack" })];

  /** @param {HTMLInputElement} input */
  const text = (input) => input.value.trim() || null;
  const chosen = () => ({ queue: queue.value, node: node.value, where: text(where), restart_ttl: restartTtl.checked });

  /**
   * @template {Report} T
   * @param {string} doing
   * @param {string} action
   * @param {object} request
   * @param {(result: T) => Child[]} draw
   */
  const run = async (doing, action, request, draw) => {
    if (!queue.reportValidity()) return;
    show(results);
    /** @type {T | undefined} */
    const result = await task.run(doing, `${pathOf(name)}/queue/${action}`, request);
    if (result) show(results, ...remarks(result), ...draw(result));
  };

  const inspect = () => run("Inspecting", "inspect", { ...chosen(), by: text(by) }, inspection);

  const search = () =>
    run("Searching", "search", chosen(), (/** @type {Report & {messages: Shown[]}} */ found) => {
      const extent = h(
        "span",
        { class: "quiet" },
        `${count(found.messages.length)} shown, from ${count(found.read)} read of ${count(found.total)}`,
      );
      const list = h("div", { class: "records" }, ...found.messages.map((message) => record(message, [])));
      const header = h("header", { class: "row" }, h("h2", { class: "spacer" }, "Matches"), extent);
      return [
        h(
          "section",
          { class: "card" },
          header,
          found.messages.length ? list : empty("Nothing matches", "The queue is as it was."),
        ),
      ];
    });

  // Only what a dry run has shown can be moved, and no more messages than it counted.
  const rehearse = () => {
    const request = { ...chosen(), to: to.value, edit: text(edit), limit: limit.valueAsNumber || null };
    return run("Trying a dry run", "move", { ...request, dry_run: true }, (plan) => {
      const move = () =>
        run("Moving", "move", { ...request, limit: plan.delivered, dry_run: false }, (done) => [
          notice("good", `Moved ${plural(done.delivered, "message")}`, `from ${done.queue} to ${request.to}.`),
        ]);
      const title = h(
        "h2",
        { class: "spacer" },
        `Dry run: ${count(plan.delivered)} of ${count(plan.total)} would move from ${plan.queue} to ${request.to}`,
      );
      const header = h(
        "header",
        { class: "row" },
        title,
        plan.delivered > 0 && button(`Move ${plural(plan.delivered, "message")}`, move, "primary"),
      );
      return [
        h(
          "section",
          { class: "card" },
          header,
          plan.samples && h("div", { class: "record samples" }, ...plan.samples.map(sample)),
        ),
      ];
    });
  };

  const looking = form(
    inspect,
    "padded fields",
    field("Queue name", queue),
    field("Broker of", node),
    field("Where (jq)", where, "wide"),
    field("Group by (jq)", by),
    h("button", { class: "primary" }, "Inspect"),
    button("Search", search),
  );
  const moving = form(
    rehearse,
    "padded fields divided",
    field("Move the matches to", to),
    field("Edit each (jq)", edit, "wide"),
    field("At most", limit),
    h("button", {}, "Dry run"),
  );
  const option = h(
    "label",
    { class: "row quiet" },
    restartTtl,
    "Allow a quorum queue that has a TTL. Going through it restarts the TTL of each message.",
  );
  const controls = h("div", { class: "card tools" }, looking, moving, h("footer", {}, option));
  return { element: h("div", { class: "stack" }, controls, task.element, results) };
}
