// A pipeline's dead letters by cause, and their replay.

import { pathOf } from "./api.js";
import { ask, button, empty, field, form, h, notice, show } from "./dom.js";
import { ago, count, moment, plural } from "./format.js";
import { record } from "./record.js";
import { tasks } from "./task.js";

/** @import { Shown } from "./api.js" */
/** @import { Screen } from "./pipeline.js" */
/** @typedef {Shown & {message: string, ts_ms: number, attempts: number}} Letter */
/** @typedef {{id: string, kind: string, place: string, message: string, count: number, newest_ts_ms: number, letters: Letter[]}} Cause */
/** @typedef {{letters: number, others: number, causes: Cause[]}} Causes */
/** @typedef {{sent: number, failed_again: number, left: number, reasons: string[]}} Replayed */

/** How many letters of each cause are listed at first. */
const FIRST = 3;

/** @type {Screen} */
export function letters(_context, { name, nodes }) {
  const dlq = nodes.find(({ role }) => role === "dlq");
  if (!dlq)
    return {
      element: h(
        "div",
        { class: "card" },
        empty(
          "This pipeline has no DLQ",
          "A row that fails stops the run and stays at its source. Add pipeline.dlq to set such rows aside.",
        ),
      ),
    };

  const [path, task, content] = [`${pathOf(name)}/dead-letters`, tasks(), h("div", { class: "stack" })];
  const queue = h("input", { placeholder: "The one that the DLQ names" });
  const fromStart = h("input", { type: "checkbox" });
  const isQueue = dlq.type === "rabbitmq";
  const store = () => ({ requeue: isQueue, from_queue: queue.value.trim() || null });

  const load = async () => {
    /** @type {Causes | undefined} */
    const found = await task.run("Reading the dead letters", `${path}/inspect`, store());
    if (!found) return;
    const others = found.others ? `, beside ${plural(found.others, "row")} of another origin` : "";
    const summary = h(
      "p",
      { class: "spacer" },
      h("b", {}, plural(found.letters, "letter")),
      ` with ${plural(found.causes.length, "cause")}${others}`,
    );
    const option = h("label", { class: "row quiet" }, fromStart, "Through all the steps again");
    const bar = h(
      "div",
      { class: "row" },
      summary,
      option,
      button("Refresh", load),
      button("Replay all", () => replay([]), "primary"),
    );
    const none = h(
      "div",
      { class: "card" },
      empty("No dead letters", `Nothing waits in ${dlq.place ?? "the DLQ"}${others}.`, button("Refresh", load)),
    );
    show(content, ...(found.letters ? [bar, ...found.causes.map(group)] : [none]));
  };

  /** @param {string[]} kinds */
  const replay = async (kinds) => {
    const request = { ...store(), kinds, from_start: fromStart.checked };
    /** @type {Replayed | undefined} */
    const plan = await task.run("Trying a dry run", `${path}/replay`, { ...request, dry_run: true });
    if (!plan) return;
    if (!plan.sent) return task.say(notice("warn", "No letter can be sent.", plan.reasons.join("\n")));
    const counts = h(
      "p",
      {},
      `A dry run says that ${plural(plan.sent, "letter")} would be sent, and ${count(plan.left)} would stay. A letter leaves the DLQ only once it is delivered.`,
    );
    if (
      !(await ask("Replay dead letters", `Replay ${count(plan.sent)}`, [
        counts,
        ...plan.reasons.map((reason) => h("p", { class: "quiet" }, reason)),
      ]))
    )
      return;
    /** @type {Replayed | undefined} */
    const done = await task.run("Replaying", `${path}/replay`, request);
    if (!done) return;
    await load();
    task.say(
      notice(
        done.failed_again ? "warn" : "good",
        `Sent ${plural(done.sent, "letter")}.`,
        `${count(done.failed_again)} failed again, and ${count(done.left)} stayed.`,
      ),
    );
  };

  /** @param {Cause} cause */
  const group = (cause) => {
    const [list, fetched] = [h("div", { class: "records" }), [...cause.letters]];
    /** @param {number} most */
    const reveal = (most) => {
      for (const letter of fetched.slice(list.children.length, most)) {
        const remark = notice("bad", `After ${plural(letter.attempts, "attempt")}:`, letter.message);
        list.append(record(letter, [moment(letter.ts_ms)], remark));
      }
      more.textContent = `Show more (${count(cause.count - list.children.length)} left)`;
      footer.hidden = list.children.length >= cause.count;
    };
    const next = async () => {
      if (list.children.length === fetched.length) {
        /** @type {Causes | undefined} */
        const page = await task.run("Reading more", `${path}/inspect`, {
          ...store(),
          cause: cause.id,
          skip: fetched.length,
        });
        fetched.push(...(page?.causes.find(({ id }) => id === cause.id)?.letters ?? []));
      }
      reveal(fetched.length);
    };
    const more = button("", next, "plain");
    const footer = h("footer", {}, more);
    reveal(FIRST);
    const facts = h(
      "span",
      { class: "quiet spacer" },
      `${plural(cause.count, "letter")} at ${cause.place} · newest ${ago(cause.newest_ts_ms)}`,
    );
    const top = h(
      "div",
      { class: "row" },
      h("span", { class: "pill bad" }, cause.kind),
      facts,
      button(`Replay all of kind ${cause.kind}`, () => replay([cause.kind])),
    );
    return h("section", { class: "card cause" }, h("header", {}, top, h("h2", {}, cause.message)), list, footer);
  };

  if (isQueue) {
    const why =
      "AMQP cannot peek, so faucet takes each letter and publishes it to the same queue again. That loses none and spends no delivery.";
    const read = form(load, "fields", field("Queue", queue), h("button", { class: "primary" }, "Read the queue"));
    show(content, h("div", { class: "card" }, empty("The letters are in a queue", why, read)));
  } else {
    load();
  }
  return { element: h("div", { class: "stack" }, task.element, content) };
}
