// Where did a message go? One part finds it where it is stored, and the other follows messages as they move.

import { describe, get, pathOf, urlOf, withQuery } from "./api.js";
import { field } from "./dialog.js";
import { badge, html, muted } from "./dom.js";
import { counted, timeOfDay } from "./format.js";
import { link } from "./listings.js";
import { messageColumns, tail } from "./messages.js";
import { table } from "./table.js";
import { viewMessage } from "./viewer.js";

const EVENTS_SHOWN = 200;
const REDRAW_MILLIS = 200;

/** @type {Record<string, string>} */
const TONES = {
  acknowledged: "good", dispatched: "accent", blocked: "warn", expired: "warn", skipped: "warn", refused: "bad", dropped: "bad", dead_lettered: "bad",
};

function finder() {
  const note = muted("");
  return table({
    title: "Find a stored message",
    empty: "Type an id and press Enter, to search all queues and durable subscriptions.",
    search: "Message id or correlation id",
    searchesOnEnter: true,
    tools: [note],
    key: (/** @type {any} */ row) => JSON.stringify([row.destination, row.subscription, row.sequence]),
    columns: [
      { label: "Where", style: "words", cell: (/** @type {any} */ row) => html("span", {}, link(row.destination), row.subscription && ` for ${row.subscription.name} of ${row.subscription.client_id}`) },
      ...messageColumns((row) => (row.subscription
        ? viewMessage(`subscriptions/messages/${row.sequence}`, { query: row.subscription })
        : viewMessage(`${pathOf(row.destination)}/messages/${row.sequence}`, { queue: row.destination }))).filter(({ label }) => label !== "Sent"),
    ],
    load: async ({ search }) => {
      note.textContent = search && "Searching…";
      const found = search ? await get("messages", { id: search }).finally(() => (note.textContent = "")) : { items: [] };
      note.textContent = [found.truncated && "There are more.", found.forbidden > 0 && `You may not read ${counted(found.forbidden, "place")}.`]
        .filter(Boolean).join(" ");
      return { ...found, next: null };
    },
  });
}

/**
 * Yields the events of a trace, until it ends or is aborted.
 * @param {Record<string, string>} query
 * @param {AbortSignal} signal
 */
async function* eventsOf(query, signal) {
  const response = await fetch(urlOf(withQuery("api/trace", query)), { signal });
  if (!response.ok || !response.body) throw new Error((await response.json()).error);
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  for (let rest = "", part = await reader.read(); !part.done; part = await reader.read()) {
    const lines = (rest + part.value).split("\n");
    rest = lines.pop() ?? "";
    yield* lines.filter(Boolean).map((line) => JSON.parse(line));
  }
}

/** @param {string} [destination] */
function tracer(destination) {
  /** @type {any[]} the latest first */
  let events = [];
  /** @type {AbortController | undefined} */
  let running;
  let [serial, drawn] = [0, 0];
  const status = html("p", { class: "muted", role: "status" }, "Leave a field empty to match all.");
  const toggle = html("button", { class: "solid accent" }, "Start");
  const list = table({
    title: "Events, the latest first",
    key: (/** @type {any} */ row) => `${row.serial}`,
    columns: [
      { label: "Time", style: "narrow", cell: (row) => timeOfDay(row.time) },
      { label: "Event", style: "narrow", cell: (row) => badge(row.event.replace("_", " "), TONES[row.event] ?? "calm") },
      { label: "Destination", style: "clipped", cell: (row) => row.destination && link(row.destination) },
      { label: "Message", style: "clipped", cell: (row) => row.id && html("code", { title: row.id }, row.correlation_id ?? tail(row.id)) },
      { label: "Client", style: "clipped", cell: (row) => row.client_id && html("span", { title: `${row.client_id} at ${row.address}` }, row.client_id) },
      { label: "Detail", style: "words", cell: (row) => row.detail },
    ],
    load: async () => ({ time: 0, items: events.slice(0, EVENTS_SHOWN), next: null }),
  });

  async function run() {
    [events, running, toggle.textContent] = [[], new AbortController(), "Stop"];
    const { signal } = running;
    const redraw = () => drawn !== serial && ((drawn = serial), list.refresh());
    const timer = setInterval(redraw, REDRAW_MILLIS);
    let words = "The broker has ended the trace.";
    try {
      for await (const event of eventsOf(Object.fromEntries([...new FormData(form)].map(([name, value]) => [name, `${value}`.trim()])), signal)) {
        serial += 1;
        if (event.event === "started") status.textContent = `Tracing. The latest ${EVENTS_SHOWN} events are shown.`;
        else events.unshift({ ...event, serial });
        events.length = Math.min(events.length, EVENTS_SHOWN);
      }
    } catch (error) {
      words = signal.aborted ? "Stopped." : describe(error);
    }
    clearInterval(timer);
    redraw();
    [running, toggle.textContent, status.textContent] = [undefined, "Start", words];
  }

  const form = html("form", { class: "card trace" },
    html("h2", {}, "Follow messages"),
    html("div", { class: "fields" },
      field("Destination", "destination", { value: destination, placeholder: "orders, or topic://prices.>" }),
      field("Selector", "selector", { placeholder: "region = 'eu'" }),
      field("Message id or correlation id", "id")),
    html("div", { class: "actions" }, toggle, status));
  form.addEventListener("submit", (event) => {
    event.preventDefault();
    if (running) running.abort();
    else run();
  });
  return { content: [form, list.element], stop: () => running?.abort() };
}

/**
 * @param {string} title
 * @param {string} [destination]
 * @returns {import("./main.js").Page}
 */
export function tracePage(title, destination) {
  const [found, { content, stop }] = [finder(), tracer(destination)];
  return {
    title,
    content: [html("header", {}, html("h1", {}, title)), found.element, ...content],
    // A search reads every message, so it is never repeated unasked.
    refresh: async (_, isRoutine) => isRoutine || found.refresh(),
    leave: stop,
  };
}
