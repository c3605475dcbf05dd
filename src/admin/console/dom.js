// Elements are only ever built from nodes and text, so nothing that a client sends can become markup.

/** @typedef {Node | string | null | undefined | false} Child */
/** @typedef {Record<string, string | number | boolean | undefined | ((event: any) => unknown)>} Attributes */

/**
 * @template {Element} E
 * @param {E} element
 * @param {Attributes} attributes functions listen to the event of that name
 * @param {Child[]} children
 */
function fill(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") element.addEventListener(name, value);
    else if (value !== undefined && value !== false) element.setAttribute(name, value === true ? "" : `${value}`);
  }
  for (const child of children) if (child) element.append(child);
  return element;
}

/**
 * @template {keyof HTMLElementTagNameMap} K
 * @param {K} tag
 * @param {Attributes} attributes
 * @param {Child[]} children
 */
export function html(tag, attributes = {}, ...children) {
  return fill(document.createElement(tag), attributes, children);
}

/**
 * @param {keyof SVGElementTagNameMap} tag
 * @param {Attributes} attributes
 * @param {Child[]} children
 */
export function svg(tag, attributes = {}, ...children) {
  return fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
}

/** @param {string} selector of an element of index.html */
export function find(selector) {
  return /** @type {HTMLElement} */ (document.querySelector(selector));
}

/**
 * Replaces only the children that differ, so that focus and selected text survive a refresh.
 * @param {Element} parent
 * @param {Element[]} children
 */
export function patch(parent, children) {
  children.forEach((child, index) => {
    const old = parent.children[index];
    if (!old) parent.append(child);
    else if (!old.isEqualNode(child)) old.replaceWith(child);
  });
  while (parent.children.length > children.length) parent.lastElementChild?.remove();
}

/**
 * @param {string} label
 * @param {() => unknown} click
 * @param {string} [style]
 */
export function button(label, click, style) {
  return html("button", { type: "button", class: style, click }, label);
}

/**
 * @param {string} label
 * @param {string} tone
 * @param {string} [title]
 */
export function badge(label, tone, title) {
  return html("span", { class: `badge ${tone}`, title }, label);
}

/** @param {string} text */
export function muted(text) {
  return html("span", { class: "muted" }, text);
}

/**
 * A list of names and values, without those that have no value.
 * @param {[Child, Child][]} entries
 */
export function metadata(entries) {
  const rows = entries.flatMap(([name, value]) => (value ? [html("dt", {}, name), html("dd", {}, value)] : []));
  return html("dl", { class: "metadata" }, ...rows);
}

/**
 * @param {Element} parent
 * @param {[label: string, value: string, note: string][]} entries
 */
export function showTiles(parent, entries) {
  const tiles = entries.map(([label, value, note]) =>
    html("div", { class: "card" },
      html("dt", {}, label), html("dd", { class: "value" }, value), html("dd", { class: "note" }, note)));
  patch(parent, tiles);
}
