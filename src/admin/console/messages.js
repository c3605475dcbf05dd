// The messages of a queue or a durable subscription.

import { get, pathOf } from "./api.js";
import { badge, button, html, muted } from "./dom.js";
import { bytes, count, instant } from "./format.js";
import { link } from "./listings.js";
import * as sweeps from "./sweep.js";
import { table } from "./table.js";
import { viewMessage } from "./viewer.js";

/** @typedef {import("./api.js").Message} Message */

const PAGE_ROWS = 20;
/** The broker reads every message of a page, so pages of large ones are refreshed less often. */
const REFRESHED_BYTES_PER_MILLI = 1024;
/** A selector may read the whole queue, so its results rest this many times as long as the search took. */
const REST_PER_SEARCH = 4;
const REST_MILLIS_MAX = 20_000;

/** @param {string} id ids differ at their ends */
export const tail = (id) => (id.length > 24 ? `…${id.slice(-22)}` : id);

/** @param {Message[]} rows */
const hasLetters = (rows) => rows.some((row) => row.dead_letter);

/**
 * @param {(row: any) => unknown} open
 * @returns {import("./table.js").Column<Message>[]}
 */
export const messageColumns = (open) => [
  { label: "Id", style: "narrow", cell: (row) => button(tail(row.id), () => open(row), "plain opens") },
  { label: "Body", style: "rest", cell: (row) => (row.preview ? html("code", {}, row.preview) : muted(row.body_type)) },
  {
    label: "Origin and cause",
    style: "words",
    when: hasLetters,
    cell: (row) => row.dead_letter && html("span", {}, link(row.original_destination), html("br"), row.cause),
  },
  { label: "Sent", cell: (row) => instant(row.timestamp) },
  { label: "State", cell: (row) => (row.in_flight ? badge("In flight", "accent") : badge("Waiting", "calm")) },
];

/**
 * @param {string} path
 * @param {{query?: Record<string, string>, queue?: string}} place
 * @param {{tools?: Element[], first?: import("./table.js").Column<Message>[], beforeShowing?: (rows: Message[]) => void}} extras
 */
function messages(path, place, { first = [], ...extras } = {}) {
  let restsUntil = 0;
  const list = table({
    title: "Messages",
    empty: `The ${place.queue ? "queue" : "subscription"} is empty.`,
    search: "Selector, such as region = 'eu'",
    searchesOnEnter: true,
    key: (/** @type {Message} */ message) => `${message.sequence}`,
    columns: [
      ...first,
      ...messageColumns((row) => viewMessage(`${path}/${row.sequence}`, place)),
      { label: "Priority", style: "number", when: (rows) => !hasLetters(rows), cell: (row) => `${row.priority}` },
      { label: "Size", style: "number", when: (rows) => !hasLetters(rows), cell: (row) => bytes(row.size) },
    ],
    load: async ({ search, after }) => {
      const began = Date.now();
      /** @type {import("./api.js").Listing<Message>} */
      const listing = await get(path, { ...place.query, selector: search, after, limit: PAGE_ROWS });
      const forSize = listing.items.reduce((sum, { size }) => sum + size, 0) / REFRESHED_BYTES_PER_MILLI;
      restsUntil = Date.now() + Math.min(REST_MILLIS_MAX, Math.max(forSize, search ? REST_PER_SEARCH * (Date.now() - began) : 0));
      return listing;
    },
    ...extras,
  });
  return { ...list, refresh: async (/** @type {boolean} */ isRoutine) => (isRoutine && Date.now() < restsUntil ? undefined : list.refresh()) };
}

/**
 * @param {string} clientId
 * @param {string} name
 */
export const subscriptionMessages = (clientId, name) => messages("subscriptions/messages", { query: { client_id: clientId, name } });

/**
 * Only what is ticked can be acted on. "All" is a tick of its own, so nothing that is lost or forgotten can widen a choice.
 * @param {string} queue
 */
export function queueMessages(queue) {
  /** @type {Map<number, string>} the ids of the ticked messages, by their sequences */
  const ticked = new Map();
  const all = html("input", { type: "checkbox" });
  const [allWords, scope] = [html("span"), muted("")];

  /** @returns {sweeps.Choice} */
  function choice() {
    if (!all.checked) return { sequences: [...ticked.keys()] };
    return list.typed() ? { selector: list.typed() } : { all: true };
  }
  const buttons = [
    button("Retry", () => sweeps.retry(queue, choice())),
    button("Move", () => sweeps.move(queue, choice())),
    button("Delete", () => sweeps.deleteMessages(queue, choice()), "bad")];

  function showScope() {
    allWords.textContent = list.typed() ? "All matches" : "All";
    scope.textContent = all.checked ? "" : `${count(ticked.size)} ticked:`;
    for (const action of buttons) action.disabled = !all.checked && ticked.size === 0;
  }

  all.addEventListener("change", () => {
    ticked.clear();
    for (const box of list.element.querySelectorAll("tbody input")) /** @type {HTMLInputElement} */ (box).checked = false;
    showScope();
    if (all.checked) list.applySearch();
  });

  /** @param {Message} message */
  function tickBox({ sequence, id }) {
    const box = html("input", { type: "checkbox", "aria-label": `Tick ${id}` });
    box.checked = ticked.has(sequence);
    box.addEventListener("change", () => {
      if (box.checked) ticked.set(sequence, id);
      else ticked.delete(sequence);
      all.checked = false;
      showScope();
    });
    return box;
  }

  const list = messages(`${pathOf(queue)}/messages`, { queue }, {
    tools: [html("div", { class: "actions change" }, html("label", { class: "actions muted" }, all, allWords), scope, ...buttons)],
    first: [{ label: "", style: "narrow change", cell: tickBox }],
    beforeShowing: (/** @type {Message[]} */ shown) => {
      // An action must never reach a ticked message that is out of sight.
      for (const [sequence, id] of ticked) if (!shown.some((it) => it.sequence === sequence && it.id === id)) ticked.delete(sequence);
      showScope();
    },
  });
  // A tick on "All" holds only for the selector that it was made for.
  list.element.querySelector("input[type=search]")?.addEventListener("input", () => {
    all.checked = false;
    showScope();
  });
  showScope();
  return list;
}
