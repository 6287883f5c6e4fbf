// Builds the page from nodes. Text only ever becomes a text node, so no record can become markup.

/** @typedef {Node | string | false | null | undefined} Child */
/** @typedef {Record<string, string | number | boolean | null | undefined>} Attributes */

/**
 * @template {Element} E
 * @param {E} element
 * @param {Attributes} attributes
 * @param {Child[]} children
 */
function fill(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (value !== false && value != null) element.setAttribute(name, value === true ? "" : String(value));
  }
  show(element, ...children);
  return element;
}

/**
 * @template {keyof HTMLElementTagNameMap} T
 * @param {T} tag
 * @param {Attributes} attributes
 * @param {Child[]} children
 */
export function h(tag, attributes = {}, ...children) {
  return fill(document.createElement(tag), attributes, children);
}

/**
 * @template {keyof SVGElementTagNameMap} T
 * @param {T} tag
 * @param {Attributes} attributes
 * @param {Child[]} children
 */
export function svg(tag, attributes = {}, ...children) {
  return fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
}

/**
 * Replaces an element's children.
 * @param {Element} element
 * @param {Child[]} children
 */
export function show(element, ...children) {
  element.replaceChildren(...children.flatMap((child) => (child ? [child] : [])));
}

/**
 * As `show`, but it leaves alone what has not changed, so that a selection in it survives.
 * @param {HTMLElement} element
 * @param {Child[]} children
 */
export function update(element, ...children) {
  const [old, fresh] = [element.childNodes, h("div", {}, ...children).childNodes];
  if (old.length !== fresh.length || [...fresh].some((node, index) => !node.isEqualNode(old[index] ?? null))) {
    element.replaceChildren(...fresh);
  }
}

/**
 * @param {string} label
 * @param {() => unknown} action
 */
export function button(label, action, style = "") {
  const element = h("button", { type: "button", class: style }, label);
  element.addEventListener("click", action);
  return element;
}

/**
 * @param {() => unknown} submit
 * @param {string} style
 * @param {Child[]} children
 */
export function form(submit, style, ...children) {
  const element = h("form", { class: style }, ...children);
  element.addEventListener("submit", (event) => {
    event.preventDefault();
    submit();
  });
  return element;
}

/**
 * @param {string} label
 * @param {HTMLElement} control
 */
export function field(label, control, style = "") {
  return h("label", { class: `field ${style}` }, h("span", {}, label), control);
}

/**
 * @param {string} tone
 * @param {string} title
 */
export function notice(tone, title, text = "") {
  return h("p", { class: `notice ${tone}` }, h("strong", {}, title), text && ` ${text}`);
}

/**
 * @param {string} title
 * @param {string} text
 * @param {Child[]} actions
 */
export function empty(title, text, ...actions) {
  return h("div", { class: "empty" }, h("h2", {}, title), h("p", {}, text), ...actions);
}

/**
 * @param {string} label
 * @param {string} figure
 * @param {string} detail
 */
export function tile(label, figure, detail, tone = "") {
  const value = h("dd", { class: `figure toned ${tone}` }, figure);
  return h("div", { class: "card" }, h("dt", {}, label), value, h("dd", { class: "quiet" }, detail));
}

/**
 * Asks in a dialog, and gives whether the user agreed. It stays open while `accept` says no.
 * @param {string} title
 * @param {string} verb
 * @param {Child[]} content
 * @param {() => Promise<boolean>} accept
 * @returns {Promise<boolean>}
 */
export function ask(title, verb, content, accept = async () => true) {
  const dialog = h("dialog", { "aria-label": title });
  const cancel = button("Cancel", () => dialog.close());
  const buttons = h(
    "div",
    { class: "row" },
    h("span", { class: "spacer" }),
    cancel,
    h("button", { class: "primary" }, verb),
  );
  const submit = async () => (await accept()) && dialog.close("yes");
  dialog.append(form(submit, "stack", h("h2", {}, title), ...content, buttons));
  document.body.append(dialog);
  dialog.showModal();
  return new Promise((resolve) => {
    dialog.addEventListener("close", () => {
      dialog.remove();
      resolve(dialog.returnValue === "yes");
    });
  });
}
