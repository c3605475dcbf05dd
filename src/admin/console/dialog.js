// Dialogs, and the notes that follow them.

import { describe } from "./api.js";
import { button, find, html } from "./dom.js";

/** @typedef {import("./dom.js").Child} Child */

const TOAST_MILLIS = 5000;
const DOUBLE_CLICK_MILLIS = 500;

/**
 * Opens a modal dialog, which is removed when it closes. While another is open, it stays unseen.
 * @param {string} title
 * @param {Child[]} content
 * @param {(close: () => void) => Child[]} buttons
 * @param {string} [style]
 */
export function open(title, content, buttons, style) {
  const form = html("form", { submit: (event) => event.preventDefault() }, html("h2", {}, title), ...content);
  const dialog = html("dialog", { class: style, "aria-label": title }, form);
  dialog.addEventListener("close", () => dialog.remove());
  form.append(html("div", { class: "actions" }, ...buttons(() => dialog.close())));
  // The second half of the double click that has opened a dialog must not press one of its buttons.
  const opened = performance.now();
  dialog.addEventListener("click", (event) => {
    if (event.detail < 2 || event.timeStamp - opened > DOUBLE_CLICK_MILLIS) return;
    event.preventDefault();
    event.stopPropagation();
  }, { capture: true });
  if (!document.querySelector("dialog[open]")) document.body.appendChild(dialog).showModal();
  return { dialog, form };
}

/** @typedef {{isCancelled: () => boolean, progress: (words: string) => void}} Work */

/**
 * Asks before a change. The dialog stays open until the broker has answered, and shows a refusal. To close it in any
 * way is to cancel, and a note then says what had been done.
 * @param {object} options
 * @param {string} options.title
 * @param {Child[]} options.content
 * @param {string} options.verb
 * @param {boolean} [options.destroys]
 * @param {boolean} [options.stops] whether `act` watches for a cancellation; a single request cannot be called back
 * @param {(fields: Record<string, string>, work: Work) => Promise<string>} options.act gives the words for its outcome
 */
export function confirm({ title, content, verb, destroys, stops, act }) {
  const problem = html("p", { class: "problem", role: "alert", hidden: true });
  const status = html("p", { role: "status", hidden: true });
  const submit = html("button", { class: `solid ${destroys ? "bad" : "accent"}` }, verb);
  const cancel = button("Cancel", () => dialog.close());
  const { dialog, form } = open(title, [...content, status, problem], () => [cancel, submit]);
  /** @type {Work} */
  const work = { isCancelled: () => !dialog.open, progress: (words) => ([status.hidden, status.textContent] = [false, words]) };
  form.addEventListener("input", () => (problem.hidden = true));
  form.addEventListener("submit", async () => {
    [submit.disabled, submit.textContent, cancel.disabled, problem.hidden] = [true, "Working…", !stops, true];
    try {
      const outcome = await act(Object.fromEntries([...new FormData(form)].map(([name, value]) => [name, `${value}`])), work);
      toast(dialog.open || stops ? outcome : `It was too late to cancel. ${outcome}`);
      dialog.close();
    } catch (error) {
      [problem.hidden, problem.textContent, status.hidden] = [false, describe(error), true];
      if (!dialog.open) toast(describe(error));
      [submit.disabled, submit.textContent, cancel.disabled] = [false, verb, false];
    }
    document.dispatchEvent(new Event("changed"));
  });
}

/** @param {string} text */
export const say = (text) => html("p", { class: "muted" }, text);

/**
 * @param {string} label
 * @param {string} name
 * @param {import("./dom.js").Attributes} [attributes]
 */
export function field(label, name, attributes) {
  return html("label", {}, label, html("input", { name, autocomplete: "off", spellcheck: "false", ...attributes }));
}

/** @param {string} text */
export function toast(text) {
  const note = html("p", {}, text);
  find("#toasts").append(note);
  setTimeout(() => note.remove(), TOAST_MILLIS);
}
