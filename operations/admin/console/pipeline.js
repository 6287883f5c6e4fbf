// The frame around one pipeline's screens: its state, its errors, and pause and resume.

import { call, causeOf, pathOf, poll, Refusal } from "./api.js";
import { button, empty, h, notice, show, update } from "./dom.js";
import { flow } from "./flow.js";
import { ago, link, pill, plural } from "./format.js";
import { letters } from "./letters.js";
import { queues } from "./queues.js";
import { tap } from "./tap.js";

/** @import { Pipeline } from "./api.js" */
/** @import { Context } from "./main.js" */
/** @typedef {(context: Context, pipeline: Pipeline, argument?: string) => {element: HTMLElement, fill?: (now: Pipeline) => void}} Screen */

/** @type {[path: string, title: string, screen: Screen][]} */
const SCREENS = [
  ["", "Flow", flow],
  ["tap", "Tap", locked(tap)],
  ["dead-letters", "Dead letters", locked(letters)],
  ["queues", "Queues", locked(queues)],
];

/**
 * A screen that shows records, and so needs the token.
 * @param {Screen} screen
 * @returns {Screen}
 */
function locked(screen) {
  return (context, pipeline, argument) => {
    const { token } = context.process();
    if (token === "accepted") return screen(context, pipeline, argument);
    const message =
      token === "off"
        ? empty(
            "This is off",
            "The process has no token, so it shows no record and takes no change. Start it with one in FAUCET_TOKEN.",
          )
        : empty(
            "This needs the token",
            "It shows what is in your records.",
            button("Unlock", context.unlock, "primary"),
          );
    return { element: h("div", { class: "card" }, message) };
  };
}

/**
 * @param {Context} context
 * @param {string} name
 * @param {string} path
 * @param {string} [argument]
 */
export function pipeline(context, name, path, argument) {
  const [state, file, content] = [h("span"), h("span", { class: "quiet mono" }), h("div")];
  const notices = h("div", { class: "stack", hidden: true });
  /** @type {ReturnType<Screen> | undefined} */
  let screen;
  let [action, refusal, isBusy] = ["pause", "", false];

  const refresh = async () => {
    /** @type {Pipeline} */
    const now = await call("GET", pathOf(name), { signal: context.signal });
    action = ["paused", "failed"].includes(now.state) ? "resume" : "pause";
    toggle.textContent = { paused: "Resume", failed: "Restart now" }[now.state] ?? "Pause";
    toggle.hidden = now.state === "finished" || context.process().token === "off";
    hold.hidden = toggle.hidden || now.state !== "failed";
    update(state, pill(now.state));
    update(file, now.file);
    const restarts = now.restarts ? `, ${plural(now.restarts, "restart")}` : "";
    const failed = `${now.state === "failed" ? "Failed" : "Last failed"} ${ago(now.last_error_ts_ms ?? 0)}${restarts}.`;
    update(
      notices,
      refusal && notice("bad", "That did not work.", refusal),
      now.last_error && notice(now.state === "failed" ? "bad" : "", failed, now.last_error),
      now.reload_error && notice("warn", "Its file is not valid, so it runs as it was.", now.reload_error),
    );
    notices.hidden = !notices.firstChild;
    if (!screen) {
      screen = (SCREENS.find(([own]) => own === path)?.[2] ?? flow)(context, now, argument);
      show(content, screen.element);
    }
    screen.fill?.(now);
  };

  /** @param {string} verb */
  const change = async (verb) => {
    if (isBusy || (context.process().token !== "accepted" && !(await context.unlock()))) return;
    // A button that is disabled would lose the keyboard's focus.
    [isBusy, toggle.ariaDisabled] = [true, "true"];
    refusal = await call("POST", `${pathOf(name)}/${verb}`).then(() => "", causeOf);
    await refresh().catch(() => {});
    [isBusy, toggle.ariaDisabled] = [false, null];
  };
  const [toggle, hold] = [button("Pause", () => change(action)), button("Pause", () => change("pause"))];
  toggle.hidden = hold.hidden = true;

  poll(context.signal, refresh, (error) => {
    if (!(error instanceof Refusal)) return;
    update(notices, notice("warn", "It cannot be shown.", error.message));
    update(state);
    [notices.hidden, toggle.hidden, hold.hidden] = [false, true, true];
  });

  const tabs = SCREENS.map(([own, title]) =>
    h("a", { href: link(name, own), "aria-current": own === path && "page" }, title),
  );
  const title = h(
    "div",
    { class: "row" },
    h("h1", {}, name),
    state,
    file,
    h("span", { class: "spacer" }),
    hold,
    toggle,
  );
  const head = h("div", {}, h("a", { href: "#/" }, "← Pipelines"), title);
  return h(
    "div",
    { class: "stack" },
    head,
    notices,
    h("nav", { class: "tabs", "aria-label": "This pipeline" }, ...tabs),
    content,
  );
}
