// A live sample of the records at one node.

import { call, causeOf, pathOf } from "./api.js";
import { button, empty, field, form, h, notice, show, update } from "./dom.js";
import { clock, plural } from "./format.js";
import { record } from "./record.js";

/** @import { Shown } from "./api.js" */
/** @import { Screen } from "./pipeline.js" */

const MOST_SHOWN = 100;

/** @type {Screen} */
export function tap({ signal }, { name, nodes }, at = "") {
  const choices = nodes
    .filter(({ role }) => role !== "junction")
    .map(({ id, type }) => h("option", { value: id, selected: id === at }, `${id} (${type})`));
  const node = h("select", {}, h("option", { value: "" }, "After the last step"), ...choices);
  const where = h("input", {
    class: "mono",
    placeholder: '.amount > 100 and $meta.routing_key == "eu"',
    spellcheck: "false",
  });
  const [list, rest, problem] = [h("div", { class: "records" }), h("div"), h("div", { role: "alert", hidden: true })];
  const status = h("span", { class: "row" });
  let [session, seen] = [new AbortController(), 0];

  // The list stands still while someone is reading it.
  const isHeld = () => list.querySelector("[open], :focus-visible") !== null;
  const describe = () => {
    const [tone, state] = session.signal.aborted
      ? ["", "stopped"]
      : isHeld()
        ? ["warn", "held while you read"]
        : ["good", "live"];
    update(
      status,
      h("span", { class: `pill state ${tone}` }, state),
      h("span", { class: "quiet" }, ` ${plural(seen, "record")} sampled`),
    );
    update(
      rest,
      !list.firstChild &&
        (session.signal.aborted
          ? empty("The tap is stopped", "Apply starts it again.")
          : empty("Waiting for a record", "A tap shows about 20 a second, and never slows the pipeline.")),
    );
    stop.disabled = session.signal.aborted;
  };

  const start = async () => {
    session.abort();
    const own = new AbortController();
    const ended = AbortSignal.any([signal, own.signal]);
    [session, seen, problem.hidden] = [own, 0, true];
    show(list);
    try {
      /** @type {{id: number}} */
      const { id } = await call("POST", `${pathOf(name)}/taps`, {
        body: { at: node.value || null, where: where.value.trim() || null },
      });
      const close = () => call("DELETE", `/taps/${id}`).catch(() => {});
      if (ended.aborted) close();
      ended.addEventListener("abort", close);
      while (!ended.aborted) {
        describe();
        /** @type {{records: (Shown & {node: string})[]}} */
        const { records } = await call("GET", `/taps/${id}`, { signal: ended, hasRecords: true });
        if (isHeld()) continue;
        seen += records.length;
        for (const one of records.slice(-MOST_SHOWN)) list.prepend(record(one, [clock(Date.now()), one.node]));
        while (list.children.length > MOST_SHOWN) list.lastChild?.remove();
      }
    } catch (error) {
      if (ended.aborted) return;
      show(problem, notice("bad", "The tap stopped.", causeOf(error)));
      problem.hidden = false;
      own.abort();
      describe();
    }
  };

  const stop = button("Stop", () => {
    session.abort();
    describe();
  });
  node.addEventListener("change", start);
  start();
  const controls = form(
    start,
    "card padded fields",
    field("Node", node),
    field("Where (jq)", where, "wide"),
    h("button", { class: "primary" }, "Apply"),
    stop,
  );
  const header = h("header", { class: "row" }, h("h2", {}, "Records"), h("span", { class: "spacer" }), status);
  return {
    element: h("div", { class: "stack" }, controls, problem, h("section", { class: "card" }, header, list, rest)),
  };
}
