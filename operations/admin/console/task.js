// Work that the process does in the background, with a line that says how it goes.

import { call, causeOf, Refusal } from "./api.js";
import { button, h, notice, show } from "./dom.js";
import { plural } from "./format.js";

/** @import { Child } from "./dom.js" */

/** One task at a time. It goes on in the process if the user leaves the screen. */
export function tasks() {
  const element = h("div", { class: "stack", role: "status", hidden: true });
  let isBusy = false;

  /** @param {Child[]} children */
  const say = (...children) => {
    show(element, ...children);
    element.hidden = !element.firstChild;
  };

  /**
   * Gives the task's result, or else shows why there is none.
   * @template T
   * @param {string} doing
   * @param {string} path
   * @param {object} body
   * @returns {Promise<T | undefined>}
   */
  const run = async (doing, path, body) => {
    if (isBusy) return undefined;
    isBusy = true;
    try {
      /** @type {{id: number}} */
      const { id } = await call("POST", path, { body });
      const progress = h("span", { class: "spacer" }, `${doing}…`);
      say(
        h(
          "div",
          { class: "notice info row" },
          progress,
          button("Stop", () => call("DELETE", `/tasks/${id}`)),
        ),
      );
      for (;;) {
        /** @type {{state: string, read: number, result?: T, error?: string}} */
        const { state, read, result, error } = await call("GET", `/tasks/${id}`, { hasRecords: true });
        if (state === "failed") throw new Refusal(error);
        if (state === "stopped")
          throw new Refusal(`You stopped it after ${plural(read, "message")}. What it had not done stays as it was.`);
        if (state === "done") {
          say();
          return result;
        }
        progress.textContent = read ? `${doing}: ${plural(read, "message")} so far…` : `${doing}…`;
      }
    } catch (error) {
      say(notice("bad", "It did not finish.", causeOf(error)));
      return undefined;
    } finally {
      isBusy = false;
    }
  };

  return { element, run, say };
}
