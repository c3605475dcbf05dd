// Pages by the URL's fragment, refreshed every second while they are in view.

import { create } from "./actions.js";
import { describe, get, logOut, urlOf } from "./api.js";
import { charts, History } from "./chart.js";
import { destinationPage, subscriptionPage } from "./destination.js";
import { toast } from "./dialog.js";
import { button, find, html, showTiles, svg } from "./dom.js";
import { bytes, compact, count, counted, duration } from "./format.js";
import { handleKey, showKeys } from "./keys.js";
import * as listings from "./listings.js";
import { settingsPage } from "./settings.js";
import { tracePage } from "./trace.js";
import { recall, remember } from "./visit.js";

/** @typedef {import("./api.js").Broker} Broker */
/**
 * @typedef {object} Page
 * @property {string} title
 * @property {Element[]} content
 * @property {(broker: Broker, isRoutine: boolean) => Promise<unknown>} refresh
 * @property {() => void} [leave]
 * @property {string} [parent] the entry of the menu that it belongs to
 */

const REFRESH_MILLIS = 1000;
/** A broker that is silent for this long counts as gone, though its port may still be open. */
const SILENCE_MILLIS_MAX = 4000;
const history = new History();

/** @type {(group: Broker["group"]) => [string, string, string][]} */
const groupTiles = (group) => group ? [
  ["Role", group.role, `epoch ${group.epoch}`],
  ["Database", group.database_full ? "full" : group.database_error ? "failing" : "up", `lag ${bytes(group.lag)}`],
] : [];

/** @returns {Page} */
function overview() {
  const tiles = html("dl", { class: "tiles" });
  const graphs = charts(history);
  const stalled = listings.stalledQueues();
  const busiest = listings.destinations("Busiest destinations", { limit: 6 }, {
    sort: "-enqueued",
    empty: "Queues and topics appear when a client first uses them.",
  });
  return {
    title: "Overview",
    content: [html("header", {}, html("h1", {}, "Overview")), tiles, graphs.element, stalled.element, busiest.element],
    refresh: (broker) => {
      showTiles(tiles, [
        ["Messages", count(broker.depth), `${count(broker.in_flight)} in flight`],
        ["Producers", count(broker.producers), `${compact(broker.enqueued)} enqueued`],
        ["Consumers", count(broker.consumers), `${compact(broker.dequeued)} dequeued`],
        ["Connections", count(broker.connections), `${counted(broker.queues, "queue")}, ${counted(broker.topics, "topic")}`],
        ["Memory", bytes(broker.memory.used), `of ${bytes(broker.memory.limit)}`],
        ["Store", bytes(broker.store.used), `of ${bytes(broker.store.limit)}`],
        ...groupTiles(broker.group),
      ]);
      graphs.draw();
      return Promise.all([stalled.refresh(), busiest.refresh()]);
    },
  };
}

/** @type {(title: string, parts: import("./table.js").Part[], action?: Element) => Page} */
const tablePage = (title, parts, action) => ({
  title,
  content: [html("header", {}, html("h1", {}, title), action), ...parts.map(({ element }) => element)],
  refresh: () => Promise.all(parts.map((part) => part.refresh())),
});

/**
 * @param {string} title
 * @param {string} kind
 */
function destinationsPage(title, kind) {
  const filter = { kind, stalled: "", advisories: "" };
  const toggle = kind === "queue" ? "stalled" : "advisories";
  const box = html("input", { type: "checkbox", checked: recall(toggle) });
  filter[toggle] = `${box.checked}`;
  const table = listings.destinations(`All ${kind}s`, filter, {
    sort: "name",
    search: `Search ${kind}s`,
    empty: `There is no ${kind} to show.`,
    tools: [html("label", { class: "actions muted" }, box, kind === "queue" ? "Only those not moving" : "With advisories")],
  });
  box.addEventListener("change", () => {
    filter[toggle] = `${box.checked}`;
    remember(toggle, box.checked);
    table.rewind();
  });
  return tablePage(title, [table], button(`New ${kind}`, () => create(kind), "change"));
}

/** @type {[path: string, title: string, icon: string, page: (title: string, name?: string) => Page][]} */
const MENU = [
  ["", "Overview", "M2 10h3.5l2.5-6 4 12 2.5-6H18", overview],
  ["queues", "Queues", "M3 5v10M7.5 5v10M12 5v10M15.5 7.5L18 10l-2.5 2.5", (title) => destinationsPage(title, "queue")],
  ["topics", "Topics", "M2 10h16M7 10c4 0 3-6 11-6M7 10c4 0 3 6 11 6", (title) => destinationsPage(title, "topic")],
  ["connections", "Connections", "M7 2v4M13 2v4M4 6h12v3a6 6 0 0 1-12 0zM10 15v3", (title) => tablePage(title, [listings.connections()])],
  ["producers", "Producers", "M10 13V3M6 7l4-4 4 4M3 13v4h14v-4", (title) => tablePage(title, [listings.senders(), listings.producers()])],
  ["consumers", "Consumers", "M10 3v10M6 9l4 4 4-4M3 13v4h14v-4", (title) => tablePage(title, [listings.consumers()])],
  ["subscriptions", "Subscriptions", "M5 3h10v14l-5-4-5 4z", (title) => tablePage(title, [listings.subscriptions(), listings.sessions()])],
  ["jobs", "Scheduled", "M10 6v4l3 2M2.5 10a7.5 7.5 0 1 0 15 0a7.5 7.5 0 1 0-15 0", (title, name) => tablePage(title, [listings.jobs(name)])],
  ["bridges", "Bridges", "M2 14h16M5 14V6M15 14V6M5 6c2 6 8 6 10 0", (title) => tablePage(title, [listings.bridges()])],
  ["trace", "Trace", "M13.5 13.5L18 18M2.5 9a6.5 6.5 0 1 0 13 0a6.5 6.5 0 1 0-13 0", tracePage],
  ["settings", "Settings", "M3 6h14M3 14h14M7 3v6M13 11v6", settingsPage],
];

const menu = MENU.map(([path, title, icon]) => {
  const tally = html("small");
  const picture = svg("svg", { viewBox: "0 0 20 20", "aria-hidden": "true" }, svg("path", { d: icon }));
  return { path, tally, link: html("a", { href: `#/${path}` }, picture, title, tally) };
});

/** @returns {Page} */
function pageOfLocation() {
  // Unlike decodeURIComponent, this takes any text.
  const decode = (/** @type {string} */ part) => new URLSearchParams(`name=${part}`).get("name") ?? "";
  const [path, name, more] = location.hash.slice("#/".length).split("/").map(decode);
  if (path === "destination" && name) return destinationPage(name);
  if (path === "subscription" && more) return subscriptionPage(name, more);
  const [, title, , page] = MENU.find(([known]) => known === path) ?? MENU[0];
  return { parent: `#/${path}`, ...page(title, name) };
}

/** @param {Broker} broker */
function showBroker(broker) {
  history.record(broker.time, broker);
  document.body.classList.toggle("may-change", broker.may_change);
  find("#log-out").hidden = !broker.user;
  if (find("#broker").textContent !== broker.name) find("#broker").textContent = broker.name;
  const login = [broker.user && `Logged in as ${broker.user}`, !broker.may_change && "read-only"].filter(Boolean).join(", ");
  find("#about").textContent = `${broker.version} · up ${duration(broker.time - broker.started)}\n${login}`;
  for (const { path, tally } of menu) {
    const total = broker[/** @type {keyof Broker} */ (path)];
    tally.textContent = typeof total === "number" && total > 0 ? compact(total) : "";
  }
}

/** @type {Page} */
let page;

/** @type {Promise<unknown> | undefined} the page's latest refresh, while it is under way */
let loading;
let trouble = "";
let isLoggingOut = false;

/** The broker's state does not wait for the page, whose search may take long. */
async function refresh(isRoutine = false) {
  try {
    const broker = await get("broker", {}, { signal: AbortSignal.timeout(SILENCE_MILLIS_MAX) });
    showBroker(broker);
    // After an outage every part is loaded anew, even one that rests or still waits for an answer.
    const isUrgent = !isRoutine || trouble !== "";
    if (isUrgent || !loading) {
      const mine = page.refresh(broker, !isUrgent).finally(() => {
        if (loading === mine) loading = undefined;
      });
      loading = mine;
    }
    trouble = "";
  } catch (error) {
    trouble = `${describe(error)} What you see may be out of date.`;
  }
  if (isLoggingOut) return;
  if (find("#trouble").textContent !== trouble) find("#trouble").textContent = trouble;
  find("#trouble").hidden = !trouble;
  find("#broker").className = trouble ? "bad" : "good";
}

function navigate() {
  page?.leave?.();
  find("#menu").ariaExpanded = "false";
  page = pageOfLocation();
  document.title = `${page.title} · wireloop`;
  for (const { link } of menu) link.ariaCurrent = link.getAttribute("href") === page.parent ? "page" : null;
  for (const dialog of document.querySelectorAll("dialog")) dialog.close();
  find("main").replaceChildren(...page.content);
  find("main").focus({ preventScroll: true });
  scrollTo(0, 0);
  refresh();
}

/** One refresh at a time, so that a busy broker is asked less often. */
async function poll() {
  if (!document.hidden && !isLoggingOut) await refresh(true);
  if (document.querySelector("main")) setTimeout(poll, REFRESH_MILLIS);
}

/** The whole page goes, so that nothing of the broker stays on the screen and no request asks for a login. */
function showLoggedOut() {
  page.leave?.();
  removeEventListener("hashchange", navigate);
  document.title = "wireloop";
  document.body.replaceChildren(html("div", { class: "card farewell" },
    html("h1", {}, "You are logged out"), button("Log in", () => location.assign(urlOf("")), "solid accent")));
}

function switchTheme() {
  const { dataset } = document.documentElement;
  const isDark = dataset.theme ? dataset.theme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
  dataset.theme = isDark ? "light" : "dark";
  localStorage.setItem("theme", dataset.theme);
}

document.documentElement.dataset.theme = localStorage.getItem("theme") ?? "";
find("nav").append(...menu.map(({ link }) => link));
find("#theme").addEventListener("click", switchTheme);
find("#menu").addEventListener("click", () => (find("#menu").ariaExpanded = `${find("#menu").ariaExpanded !== "true"}`));
find("#log-out").addEventListener("click", () => {
  isLoggingOut = true;
  logOut().then(showLoggedOut, (error) => {
    isLoggingOut = false;
    toast(describe(error));
  });
});
find("#keys").addEventListener("click", showKeys);
document.addEventListener("keydown", handleKey);
document.addEventListener("changed", () => refresh());
addEventListener("hashchange", navigate);
navigate();
setTimeout(poll, REFRESH_MILLIS);
