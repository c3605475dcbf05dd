// The tables of destinations, clients, subscriptions and jobs.

import { remove, removeSubscription } from "./actions.js";
import { get, isMissing, qualified } from "./api.js";
import { History } from "./chart.js";
import { badge, button, html, muted } from "./dom.js";
import { count, duration, exactDuration, instant, rate } from "./format.js";
import { table } from "./table.js";
import { viewMessage } from "./viewer.js";

/** @typedef {import("./api.js").Destination} Destination */
/** @typedef {import("./table.js").Column<any>} Column */

const PAGE_ROWS = 50;

/** @type {Record<string, [label: string, tone: string]>} */
const STATES = {
  idle: ["Idle", "calm"],
  flowing: ["Flowing", "good"],
  paused: ["Paused", "warn"],
  no_consumer: ["No consumer", "bad"],
  prefetch_full: ["Prefetch full", "warn"],
  no_match: ["No selector matches", "bad"],
  group_busy: ["Group owner busy", "warn"],
  unacknowledged: ["Unacknowledged", "warn"],
  producers_blocked: ["Producers blocked", "bad"],
  bridge: ["Waiting for a bridge", "bad"],
};

/** @param {Destination} destination */
export const stateOf = ({ state }) => STATES[state] ?? [state, "warn"];

/**
 * @param {string | null} destination as in `queue://orders`
 * @param {string | null} label
 */
export function link(destination, label = destination) {
  if (destination === null) return muted("Any");
  const isPattern = /,|(\/\/|\.)[*>](\.|$)/.test(destination);
  return isPattern ? label : html("a", { href: `#/destination/${encodeURIComponent(destination)}`, title: destination }, label);
}

/** @type {(label: string, name: string) => Column} */
const number = (label, name) =>
  ({ label, sort: name, style: "number", cell: (row) => (row[name] ? count(row[name]) : muted("0")) });

/** @type {(label: string, name: string, style?: string) => Column} */
const text = (label, name, style) =>
  ({ label, sort: name, style: "clipped", cell: (row) => (row[name] ? html("span", { class: style, title: row[name] }, row[name]) : muted("–")) });

/** @type {(verb: string, removal: (row: any) => {what: string, effect: string, path: string, query?: Record<string, string>}) => Column} */
const remover = (verb, removal) =>
  ({ label: "", style: "number change", cell: (row) => button(verb, () => remove({ verb, ...removal(row) }), "bad") });

/** @type {Column} */
const DESTINATION = { label: "Destination", sort: "destination", style: "clipped", cell: (row) => link(row.destination) };
/** @type {Column} */
const ADDRESS = { ...text("Address", "address", "mono"), style: "address" };
/** @type {Column} */
const SELECTOR = { ...text("Selector", "selector", "mono"), sort: undefined, when: (rows) => rows.some((row) => row.selector) };
/** @type {Column} */
const NAME = {
  label: "Name",
  style: "clipped",
  sort: "name",
  cell: (row) => html("span", {}, link(qualified(row), row.name), row.kind !== "queue" && html("small", { class: "kind" }, row.kind)),
};
/** @type {Column} */
const STATE = { label: "State", cell: (row) => badge(...stateOf(row)) };

/**
 * @param {string} title
 * @param {Record<string, string | number | undefined>} filter read anew at each refresh
 * @param {{sort: string, search?: string, tools?: Element[], empty: string}} options
 */
export function destinations(title, filter, options) {
  /** @type {Map<string, History>} */
  let histories = new Map();
  /** @type {(label: string, name: "sent" | "taken") => Column} */
  const speed = (label, name) => ({
    label,
    style: "number",
    cell: (row) => {
      const value = histories.get(qualified(row))?.samples.at(-1)?.[name];
      return value ? rate(value) : muted("–");
    },
  });
  return table({
    title,
    ...options,
    key: qualified,
    columns: [
      NAME, STATE, number("Depth", "depth"), number("In flight", "in_flight"),
      number("Producers", "producers"), number("Consumers", "consumers"),
      speed("In", "sent"), speed("Out", "taken"), number("Enqueued", "enqueued"),
    ],
    load: async (query) => {
      /** @type {import("./api.js").Listing<Destination>} */
      const listing = await get("destinations", { limit: PAGE_ROWS, ...filter, ...query });
      histories = new Map(listing.items.map((item) => {
        const history = histories.get(qualified(item)) ?? new History();
        history.record(listing.time, item);
        return [qualified(item), history];
      }));
      return listing;
    },
  });
}

export function stalledQueues() {
  return table({
    title: "Not moving",
    empty: "Every queue with messages is moving.",
    sort: "-depth",
    key: qualified,
    columns: [NAME, STATE, number("Depth", "depth"), { label: "Why", style: "words", cell: (row) => row.reason }],
    load: (query) => get("destinations", { stalled: "true", limit: 5, ...query }),
  });
}

/**
 * @param {string} path
 * @param {{title: string, empty?: string, search?: string, columns: Column[], sort?: string, key?: (row: any) => string, load?: (query: any) => Promise<any>}} options
 * @param {string} [destination] only what belongs to it, in a smaller table
 */
function listing(path, options, destination) {
  return table({
    key: (row) => row.id,
    search: destination || !options.sort ? undefined : `Search ${path}`,
    load: (query) => get(path, { limit: destination ? 10 : PAGE_ROWS, destination, ...query }),
    ...options,
  });
}

export const connections = () => listing("connections", {
  title: "Open connections",
  empty: "No client is connected.",
  sort: "client_id",
  columns: [
    text("Client id", "client_id"), ADDRESS, { ...text("Protocol", "protocol"), style: undefined }, text("User", "user"),
    { label: "Since", sort: "connected", cell: (row) => instant(row.connected) },
    number("Producers", "producers"), number("Consumers", "consumers"),
    remover("Close", (row) => ({
      what: `the connection from ${row.address}`,
      effect: "Its unacknowledged messages are delivered again and its open transactions roll back. The client may reconnect.",
      path: `connections/${encodeURIComponent(row.id)}`,
    })),
  ],
});

/** @param {string} [destination] */
export const producers = (destination) => listing("producers", {
  title: destination ? "Producers tied to it" : "Live producers",
  empty: destination ? undefined : "No producer is open.",
  sort: "client_id",
  columns: [text("Client id", "client_id"), ADDRESS, DESTINATION, text("Id", "id", "mono")],
}, destination);

/** @param {string} [destination] */
export const senders = (destination) => listing("senders", {
  title: "Recent senders",
  empty: "Nothing has been sent in the last five minutes.",
  sort: "-last_sent",
  columns: [
    text("Client id", "client_id"), ADDRESS, { ...text("User", "user"), when: (rows) => rows.some((row) => row.user) }, ...(destination ? [] : [DESTINATION]),
    { label: "State", cell: (row) => (row.connected ? badge("Connected", "good") : badge("Gone", "calm")) },
    number("Sent", "sent"),
    { label: "Rate", sort: "per_minute", style: "number", cell: (row) => (row.per_minute ? rate(row.per_minute / 60) : muted("–")) },
    { label: "Last", sort: "last_sent", style: "number", cell: (row) => new Date(row.last_sent).toLocaleTimeString() },
  ],
}, destination);

/** @param {{browser: boolean, full: boolean, in_flight: number, exclusive: boolean}} consumer */
function consumerState({ browser, full, in_flight: inFlight, exclusive }) {
  if (browser) return badge("Browsing", "calm");
  if (full && inFlight > 0) return badge("Full", "warn");
  return badge(exclusive ? "Exclusive" : "Ready", "good");
}

/** @param {string} [destination] */
export const consumers = (destination) => listing("consumers", {
  title: destination ? "Consumers" : "Live consumers",
  empty: "No consumer is open.",
  sort: "client_id",
  columns: [
    text("Client id", "client_id"), ADDRESS, ...(destination ? [] : [DESTINATION]), SELECTOR,
    { label: "State", cell: consumerState },
    number("In flight", "in_flight"), number("Prefetch", "prefetch"), number("Acknowledged", "acknowledged"),
    { label: "No ack for", sort: "silent_for", style: "number", cell: (row) => (row.silent_for >= 1000 ? duration(row.silent_for) : muted("–")) },
  ],
}, destination);

/** @param {string} [destination] */
export const subscriptions = (destination) => listing("subscriptions", {
  title: "Durable subscriptions",
  empty: "There is no durable subscription.",
  sort: "client_id",
  key: (row) => JSON.stringify([row.client_id, row.name]),
  columns: [
    text("Client id", "client_id"),
    { ...text("Name", "name"), cell: (row) => html("a", { href: `#/subscription/${[row.client_id, row.name].map(encodeURIComponent).join("/")}` }, row.name) },
    DESTINATION, SELECTOR,
    { label: "State", cell: (row) => (row.active ? badge("Online", "good") : badge("Offline", "calm")) },
    number("Depth", "depth"),
    { label: "", style: "number change", cell: (row) => button("Delete", () => removeSubscription(row), "bad") },
  ],
}, destination);

export const sessions = () => listing("sessions", {
  title: "Stored MQTT sessions",
  sort: "client_id",
  key: (row) => row.client_id,
  // A broker that is built without MQTT lacks the route.
  load: (query) => get("sessions", { limit: PAGE_ROWS, ...query }).catch((error) => (isMissing(error) ? { items: [], total: 0, offset: 0, next: null, time: 0 } : Promise.reject(error))),
  columns: [
    text("Client id", "client_id"), { ...text("User", "user"), when: (rows) => rows.some((row) => row.user) },
    { label: "Offline since", sort: "offline_since", cell: (row) => (row.offline_since ? instant(row.offline_since) : badge("Online", "good")) },
    { label: "Expires", sort: "expires", cell: (row) => (row.expires ? instant(row.expires) : muted("–")) },
    number("Subscriptions", "subscriptions"), number("Depth", "depth"),
    remover("Delete", (row) => ({
      what: `the session of ${row.client_id}`,
      effect: "Its subscriptions end, and the messages that wait for it are lost to it.",
      path: `sessions/${encodeURIComponent(row.client_id)}`,
    })),
  ],
});

/** @type {Record<string, [label: string, tone: string]>} */
const BRIDGE_STATES = { up: ["Up", "good"], connecting: ["Connecting", "warn"], down: ["Down", "bad"], given_up: ["Given up", "bad"] };

export function bridges() {
  /** @type {(row: any) => string} */
  const key = (row) => JSON.stringify([row.name, row.address]);
  /** @type {import("./api.js").Listing<any> | undefined} */
  let earlier;
  /** @type {(label: string, name: string) => Column} */
  const speed = (label, name) => ({ label, style: "number", cell: (row) => (row.rates[name] > 0 ? rate(row.rates[name]) : muted("–")) });
  return table({
    title: "Bridges to other brokers",
    empty: "There is no bridge.",
    sort: "name",
    key,
    columns: [
      text("Name", "name"), text("Peer", "peer"), ADDRESS,
      { label: "Way", cell: (row) => (row.duplex ? "Both" : row.outbound ? "Out" : "In") },
      { label: "State", cell: (row) => badge(...BRIDGE_STATES[row.state]) },
      number("Demand", "demand"), speed("Out", "forwarded"), speed("In", "received"),
      { label: "Trouble", style: "words", cell: (row) => row.error ?? muted("–") },
    ],
    load: async (query) => {
      /** @type {import("./api.js").Listing<any>} */
      const listing = await get("bridges", { limit: PAGE_ROWS, ...query });
      const seconds = (listing.time - (earlier?.time ?? 0)) / 1000 || 1;
      for (const row of listing.items) {
        const before = earlier?.items.find((other) => key(other) === key(row)) ?? row;
        row.rates = { forwarded: (row.forwarded - before.forwarded) / seconds, received: (row.received - before.received) / seconds };
      }
      earlier = listing;
      return listing;
    },
  });
}

/** @param {{cron: string | null, period: number, repeat: number}} job */
function recurrence({ cron, period, repeat }) {
  if (cron) return html("code", {}, cron);
  if (repeat === 0) return muted("Once");
  return `Every ${exactDuration(period)}, ${repeat < 0 ? "for ever" : `${count(repeat)} more`}`;
}

/** @param {string} [destination] */
export const jobs = (destination) => listing("jobs", {
  title: destination ? `Scheduled for ${destination}` : "Scheduled messages",
  search: "Search by destination, id or text",
  empty: "Nothing is scheduled.",
  key: (row) => row.key,
  columns: [
    { ...DESTINATION, sort: undefined },
    { label: "Due", cell: (row) => instant(row.due) },
    { label: "Repeats", cell: recurrence },
    { label: "Body", style: "clipped", cell: (row) => (row.preview ? html("code", {}, row.preview) : muted("–")) },
    { ...text("Job id", "id", "mono"), sort: undefined },
    { label: "", style: "narrow", cell: (row) => button("Open", () => viewMessage(`jobs/${row.key}/message`)) },
    remover("Delete", (row) => ({
      what: `the job ${row.id}`,
      effect: `It will send nothing more to ${row.destination}. The messages that it has sent stay.`,
      path: `jobs/${encodeURIComponent(row.id)}`,
      // Jobs can share an id, and these narrow the removal to the job of this row.
      query: { destination: row.destination ?? "", due: `${row.due}` },
    })),
  ],
}, destination);
