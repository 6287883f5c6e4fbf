// The frame around every screen: the address, the token and the theme.

import { call, causeOf, poll, token } from "./api.js";
import { ask, field, h, show } from "./dom.js";
import { overview } from "./overview.js";
import { pipeline } from "./pipeline.js";

/** @import { Process } from "./api.js" */

/**
 * What a screen is given.
 * @typedef {object} Context
 * @property {AbortSignal} signal Aborted when the user leaves the screen.
 * @property {() => Process} process
 * @property {() => Promise<boolean>} unlock Asks for the token, and gives whether it was accepted.
 */

/** @param {string} selector */
const part = (selector) => /** @type {HTMLElement} */ (document.querySelector(selector));
const [main, lock, theme, offline] = [part("main"), part("#lock"), part("#theme"), part("#offline")];

/** @type {Process | undefined} */
let process;
let leaving = new AbortController();

function draw() {
  const known = process;
  if (!known) return;
  leaving.abort();
  leaving = new AbortController();
  const context = { signal: leaving.signal, process: () => process ?? known, unlock };
  const [, name, screen = "", argument] = location.hash.split("/").slice(1).map(decode);
  document.title = name ? `${name} · faucet` : "faucet";
  show(main, name ? pipeline(context, name, screen, argument) : overview(context));
}

/** @param {string} text */
function decode(text) {
  try {
    return decodeURIComponent(text);
  } catch {
    return text;
  }
}

async function refresh() {
  /** @type {Process} */
  const now = await call("GET", "");
  const isNew = !process || (process.token === "accepted") !== (now.token === "accepted");
  process = now;
  offline.hidden = true;
  part("#version").textContent = now.version;
  lock.hidden = now.token === "off";
  lock.textContent = now.token === "accepted" ? "Lock" : "Unlock";
  if (isNew) draw();
}

function unlock() {
  const input = h("input", { type: "password", autocomplete: "off", required: true, pattern: "\\s*[!-~]+\\s*" });
  const problem = h("p", { class: "toned bad", role: "alert" });
  const why = h(
    "p",
    { class: "quiet" },
    "Records and changes need the FAUCET_TOKEN that this process was started with. This tab keeps it until it is closed.",
  );
  return ask("Unlock the console", "Unlock", [why, field("Token", input), problem], async () => {
    token.set(input.value.trim());
    problem.textContent = await refresh().then(() => "That is not the token.", causeOf);
    if (process?.token !== "accepted") token.set(null);
    return process?.token === "accepted";
  });
}

/** @param {string} choice */
function setTheme(choice) {
  document.documentElement.dataset.theme = choice;
  theme.textContent = `Theme: ${choice}`;
  localStorage.setItem("faucet-theme", choice);
}

setTheme(localStorage.getItem("faucet-theme") ?? "system");
theme.addEventListener("click", () => {
  const choices = ["system", "light", "dark"];
  setTheme(choices[choices.indexOf(document.documentElement.dataset.theme ?? "") + 1] ?? "system");
});

lock.addEventListener("click", () => {
  if (process?.token !== "accepted") return void unlock();
  // Its taps close first, while the token is still there to close them.
  leaving.abort();
  token.set(null);
  process.token = "missing";
  lock.textContent = "Unlock";
  draw();
});

addEventListener("hashchange", () => {
  draw();
  main.focus({ preventScroll: true });
});
addEventListener("pagehide", () => leaving.abort());
addEventListener("pageshow", draw);

poll(new AbortController().signal, refresh, (error) => {
  offline.textContent = `${causeOf(error)} What is shown may be out of date.`;
  offline.hidden = false;
});
