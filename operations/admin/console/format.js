// Numbers, times and states, for people.

import { h } from "./dom.js";

const WHOLE = new Intl.NumberFormat("en", { maximumFractionDigits: 0 });
const SHORT = new Intl.NumberFormat("en", { notation: "compact", maximumFractionDigits: 1 });
const AGO = new Intl.RelativeTimeFormat("en");

/** @type {Record<string, string>} */
const TONES = { running: "good", starting: "info", stopping: "info", stalled: "warn", failed: "bad" };

/** @param {number | null} number */
export function count(number) {
  return number === null ? "–" : WHOLE.format(number);
}

/** @param {number} number */
export function short(number) {
  return number >= 100 && number < 1000 ? WHOLE.format(number) : SHORT.format(number);
}

/** @param {number} number */
export function rate(number) {
  return `${number < 10 ? number : count(number)}/s`;
}

/**
 * @param {number} number
 * @param {string} noun
 */
export function plural(number, noun) {
  return `${count(number)} ${noun}${number === 1 ? "" : "s"}`;
}

/** @param {number} number */
export function bytes(number) {
  const power = Math.min(3, Math.floor(Math.log2(Math.max(1, number)) / 10));
  return `${Number((number / 1024 ** power).toFixed(1))} ${["B", "KiB", "MiB", "GiB"][power]}`;
}

/** @param {number} milliseconds */
export function ago(milliseconds) {
  const minutes = Math.floor((Date.now() - milliseconds) / 60_000);
  if (minutes < 1) return "just now";
  if (minutes < 120) return AGO.format(-minutes, "minute");
  return minutes < 2880
    ? AGO.format(-Math.floor(minutes / 60), "hour")
    : AGO.format(-Math.floor(minutes / 1440), "day");
}

/** @param {number} milliseconds */
export function clock(milliseconds) {
  return new Date(milliseconds).toLocaleTimeString("en-GB");
}

/** @param {number} milliseconds */
export function moment(milliseconds) {
  return new Date(milliseconds).toLocaleString("en-GB", { dateStyle: "medium", timeStyle: "medium" });
}

/**
 * @param {string} text
 * @param {number} most
 */
export function clip(text, most) {
  return text.length > most ? `${text.slice(0, most - 1)}…` : text;
}

/** @param {string} state */
export function pill(state) {
  return h("span", { class: `pill state ${TONES[state] ?? ""}` }, state);
}

/**
 * The address of a pipeline's screen.
 * @param {string} name
 */
export function link(name, screen = "") {
  return `#/pipelines/${encodeURIComponent(name)}/${screen}`;
}
