// Checks the names of destinations that users type.

import { describe, get, isMissing, pathOf } from "./api.js";
import { field } from "./dialog.js";
import { html } from "./dom.js";

const PREFIX = /^(?:[a-z-]+:\/\/|\/(?:temp-)?(?:queue|topic)\/)/i;

/**
 * Returns the name as in `queue://orders`, or throws.
 * @param {string} typed
 * @param {string} [kind] without it, the name may have a scheme, and is a queue's if it has none
 */
export function qualify(typed, kind) {
  const [, scheme, name] = (!kind && typed.trim().match(/^(queue|topic):\/\/(.*)/s)) || ["", kind ?? "queue", typed.trim()];
  const prefix = name.match(PREFIX)?.[0];
  if (prefix) throw new Error(`Leave out ${prefix}, or it would be a part of the name.${kind ? "" : " A topic is written as topic://prices."}`);
  if (name.includes(",")) throw new Error("A comma separates several destinations. Name only one.");
  if (name === "") throw new Error("The name is empty.");
  return `${scheme}://${name}`;
}

/** @param {string} destination */
export const exists = (destination) => get(pathOf(destination)).then(() => true, (error) => (isMissing(error) ? false : Promise.reject(error)));

/** A field for the target of a move, which says while it is typed if that would be created. */
export function targetField() {
  const hint = html("p", { class: "muted", role: "status" });
  /** @param {{target: HTMLInputElement}} event */
  async function input({ target }) {
    const typed = target.value;
    const check = async () => ((await exists(qualify(typed))) ? "" : `${qualify(typed)} does not exist. The move will create it.`);
    const words = typed && await check().catch(describe);
    if (target.value === typed) hint.textContent = words;
  }
  return [field("To", "to", { required: true, placeholder: "orders.parked, or topic://prices", input }), hint];
}
