// The page of one queue or topic.

import * as actions from "./actions.js";
import { describe, get, pathOf } from "./api.js";
import { charts, History } from "./chart.js";
import { badge, button, html, muted, patch, showTiles } from "./dom.js";
import { bytes, count, instant } from "./format.js";
import { consumers, producers, stateOf, subscriptions } from "./listings.js";
import { table } from "./table.js";
import { viewMessage } from "./viewer.js";

/** @typedef {import("./api.js").Message} Message */

const PAGE_ROWS = 20;
/** The broker reads every message of a page, so pages of large ones are refreshed less often. */
const REFRESHED_BYTES_PER_MILLI = 1024;

/** @param {string} id ids differ at their ends */
const tail = (id) => (id.length > 24 ? `…${id.slice(-22)}` : id);

/** @param {string} queue */
function messages(queue) {
  /** @type {Set<number>} */
  const ticked = new Set();
  let restsUntil = 0;
  /** @returns {actions.Choice} */
  const choice = () => {
    if (ticked.size > 0) return { sequences: [...ticked] };
    return list.search() ? { selector: list.search() } : { all: true };
  };
  const scope = muted("");
  const showScope = () => {
    scope.textContent = ticked.size > 0 ? `${count(ticked.size)} ticked:` : list.search() ? "All matches:" : "All:";
  };
  const retry = button("Retry", () => actions.retry(queue, choice()));

  /** @param {Message} message */
  function tickBox({ sequence, id }) {
    const box = html("input", { type: "checkbox", "aria-label": `Tick ${id}` });
    box.checked = ticked.has(sequence);
    box.addEventListener("change", () => {
      if (!ticked.delete(sequence)) ticked.add(sequence);
      showScope();
    });
    return box;
  }

  const list = table({
    title: "Messages",
    empty: "The queue is empty.",
    search: "Selector, such as region = 'eu'",
    searchesOnEnter: true,
    tools: [html("div", { class: "actions change" }, scope, retry,
      button("Move", () => actions.move(queue, choice())),
      button("Delete", () => actions.deleteMessages(queue, choice()), "bad"))],
    key: (/** @type {Message} */ message) => `${message.sequence}`,
    columns: [
      { label: "", style: "narrow change", cell: tickBox },
      { label: "Id", style: "narrow", cell: (row) => button(tail(row.id), () => viewMessage(queue, row.sequence), "plain opens") },
      { label: "Body", style: "rest", cell: (row) => (row.preview ? html("code", {}, row.preview) : muted(row.body_type)) },
      { label: "Sent", cell: (row) => instant(row.timestamp) },
      { label: "State", cell: (row) => (row.in_flight ? badge("In flight", "accent") : badge("Waiting", "calm")) },
      { label: "Priority", style: "number", cell: (row) => `${row.priority}` },
      { label: "Size", style: "number", cell: (row) => bytes(row.size) },
    ],
    load: async ({ search, after }) => {
      /** @type {import("./api.js").Listing<Message>} */
      const listing = await get(`${pathOf(queue)}/messages`, { selector: search, after, limit: PAGE_ROWS });
      // An action must never reach a ticked message that is out of sight.
      const shown = new Set(listing.items.map((message) => message.sequence));
      for (const sequence of ticked) if (!shown.has(sequence)) ticked.delete(sequence);
      restsUntil = Date.now() + listing.items.reduce((sum, { size }) => sum + size, 0) / REFRESHED_BYTES_PER_MILLI;
      retry.hidden = !listing.items.some((message) => message.dead_letter);
      showScope();
      return listing;
    },
  });
  // A selector may read the whole queue, which is too much to repeat every second.
  const refresh = async (/** @type {boolean} */ isRoutine) =>
    (isRoutine && (list.search() || Date.now() < restsUntil) ? undefined : list.refresh());
  return { element: list.element, refresh };
}

/**
 * @param {string} destination as in `queue://orders`
 * @returns {import("./main.js").Page}
 */
export function destinationPage(destination) {
  const [kind] = destination.split("://");
  const name = destination.slice(kind.length + "://".length);
  const isQueue = kind.endsWith("queue");
  const parent = isQueue ? "#/queues" : "#/topics";
  let isPaused = false;

  const pause = button("Pause", () => actions.setPaused(destination, !isPaused));
  const header = html("header", {},
    html("div", {}, html("a", { href: parent }, isQueue ? "Queues /" : "Topics /"), html("h1", {}, name)),
    html("div", { class: "actions change" },
      button("Send", () => actions.send(destination), "solid accent"),
      isQueue && pause,
      isQueue && button("Purge", () => actions.purge(destination), "bad"),
      button(`Delete ${isQueue ? "queue" : "topic"}`, () => actions.remove({
        verb: "Delete",
        what: destination,
        effect: "Its messages are deleted with it, for good.",
        path: pathOf(destination),
        leaveTo: parent,
      }), "bad")));
  const verdict = html("div");
  const tiles = html("dl", { class: "tiles" });
  const history = new History();
  const graphs = charts(history);
  const parts = [isQueue ? messages(destination) : subscriptions(destination), consumers(destination), producers(destination)];

  /** @type {(label: string, tone: string, words: string) => void} */
  const judge = (label, tone, words) =>
    patch(verdict, [html("p", { class: `verdict ${tone}` }, badge(label, tone), html("span", {}, words))]);

  /** @param {import("./api.js").Destination & {time: number}} view */
  function show(view) {
    isPaused = view.paused;
    pause.textContent = isPaused ? "Resume" : "Pause";
    judge(...stateOf(view), view.reason);
    showTiles(tiles, [
      ["Depth", count(view.depth), `${count(view.in_flight)} in flight`],
      ["Producers", count(view.producers), "live"],
      ["Consumers", count(view.consumers), "live"],
      ["Enqueued", count(view.enqueued), "since the start"],
      ["Dequeued", count(view.dequeued), "since the start"],
      ["Dead letters", count(view.dead_lettered), `${count(view.expired)} expired`],
    ]);
    history.record(view.time, view);
    graphs.draw();
  }

  return {
    title: name,
    parent,
    content: [header, verdict, tiles, graphs.element, ...parts.map(({ element }) => element)],
    refresh: (_, isRoutine) => Promise.all([
      get(pathOf(destination)).then(show, (error) => judge("Unavailable", "bad", describe(error))),
      ...parts.map((part) => part.refresh(isRoutine)),
    ]),
  };
}
