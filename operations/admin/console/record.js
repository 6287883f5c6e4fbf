// One record: a line that opens to show it whole.

import { h, notice } from "./dom.js";
import { bytes, clip } from "./format.js";

/** @import { Shown } from "./api.js" */
/** @import { Child } from "./dom.js" */

const TOKENS = /("(?:[^"\\]|\\.)*":?|[-\w.+]+)/;

/** @param {unknown} value */
function pretty(value) {
  const block = h("pre", { tabindex: 0 });
  if (typeof value === "string") {
    block.append(value);
    return block;
  }
  for (const [index, text] of JSON.stringify(value, null, 2).split(TOKENS).entries()) {
    const kind = text.endsWith(":") ? "key" : text.startsWith('"') ? "text" : "value";
    block.append(index % 2 ? h("span", { class: `json-${kind}` }, text) : text);
  }
  return block;
}

/**
 * @param {Shown} shown
 * @param {string[]} labels What stands before the body on its line.
 * @param {Child} [remark] What stands above it once it is open.
 */
export function record({ body, meta, position, cut_from_bytes }, labels, remark) {
  const line = h("code", {}, clip(typeof body === "string" ? body : JSON.stringify(body), 300));
  const element = h(
    "details",
    {},
    h("summary", {}, ...labels.map((label) => h("span", { class: "quiet" }, label)), line),
  );
  const open = () => {
    const cut = cut_from_bytes ? notice("warn", "This is only its start.", `It has ${bytes(cut_from_bytes)}.`) : null;
    const about = h("div", {}, h("h3", {}, "Metadata"), pretty({ position, ...meta }));
    element.append(
      h("div", { class: "record" }, remark, cut, h("div", { class: "body" }, h("h3", {}, "Body"), pretty(body)), about),
    );
  };
  element.addEventListener("toggle", open, { once: true });
  return element;
}
