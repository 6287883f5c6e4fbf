// The process's JSON API, and the token for it.

/**
 * @typedef {object} Process
 * @property {string} version
 * @property {"off" | "missing" | "wrong" | "accepted"} token
 * @property {number | null} buffered_bytes
 * @property {number | null} max_buffered_bytes
 * @property {{file: string, error: string}[]} invalid_files
 */

/**
 * @typedef {object} Summary
 * @property {string} name
 * @property {string} state
 * @property {number} read
 * @property {number} delivered
 * @property {number} filtered
 * @property {number} dead_lettered
 * @property {number} in_flight
 * @property {number | null} backlog
 * @property {number} rate
 * @property {number[]} trend
 * @property {number} restarts
 * @property {string | null} last_error
 * @property {number | null} last_error_ts_ms
 * @property {string | null} file
 * @property {string | null} reload_error
 */

/** @typedef {{id: string, role: string, type: string, place: string | null, connection: string | null}} GraphNode */
/** @typedef {{from: number | null, to: number, when: string | null, count: number, rate: number}} Edge */
/** @typedef {{seconds_ago: number, read: number, delivered: number, dead_lettered: number, backlog: number | null}} Point */
/** @typedef {Summary & {nodes: GraphNode[], edges: Edge[], history: Point[]}} Pipeline */
/** @typedef {{position?: string, body: unknown, meta: object, cut_from_bytes?: number}} Shown */

const KEY = "faucet-token";

/** The process answered, and said no. */
export class Refusal extends Error {}

/** It is kept for this tab alone, and is never part of an address or a cookie. */
export const token = {
  get: () => sessionStorage.getItem(KEY),
  /** @param {string | null} text */
  set: (text) => (text === null ? sessionStorage.removeItem(KEY) : sessionStorage.setItem(KEY, text)),
};

/** @param {string} name */
export function pathOf(name) {
  return `/pipelines/${encodeURIComponent(name)}`;
}

/**
 * A number in a record keeps its digits, which JavaScript's own numbers would round.
 * @param {string} _key
 * @param {unknown} value
 * @param {{source?: string}} [context]
 */
function keepDigits(_key, value, context) {
  const raw = Reflect.get(JSON, "rawJSON");
  const isChanged = typeof value === "number" && context?.source !== undefined && context.source !== String(value);
  return isChanged && raw ? raw(context.source) : value;
}

/**
 * @template T
 * @param {string} method
 * @param {string} path
 * @param {{body?: object, signal?: AbortSignal, hasRecords?: boolean}} options
 * @returns {Promise<T>}
 */
export async function call(method, path, { body, signal, hasRecords } = {}) {
  const headers = new Headers(body && { "Content-Type": "application/json" });
  if (token.get()) headers.set("Authorization", `Bearer ${token.get()}`);
  const answer = await fetch(`api${path}`, {
    method,
    headers,
    body: body && JSON.stringify(body),
    signal,
    keepalive: method === "DELETE",
  });
  const value = JSON.parse((await answer.text()) || "null", hasRecords ? keepDigits : undefined);
  if (!answer.ok) throw new Refusal(value?.error ?? answer.statusText);
  return value;
}

/** @param {unknown} error */
export function causeOf(error) {
  return error instanceof Refusal ? error.message : "The process does not answer.";
}

/**
 * Runs `step` every second until the signal. A page that is hidden asks for nothing.
 * @param {AbortSignal} signal
 * @param {() => Promise<void>} step
 * @param {(error: unknown) => void} failed
 */
export async function poll(signal, step, failed) {
  for (let isFirst = true; !signal.aborted; isFirst = false) {
    if (isFirst || !document.hidden) await step().catch((error) => signal.aborted || failed(error));
    await new Promise((resolve) => setTimeout(resolve, 1000));
  }
}
