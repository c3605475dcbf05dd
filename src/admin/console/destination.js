// The page of one queue, topic or durable subscription.

import * as actions from "./actions.js";
import { describe, get, isMissing, pathOf } from "./api.js";
import { charts, History } from "./chart.js";
import { badge, button, html, patch, showTiles } from "./dom.js";
import { count, instant } from "./format.js";
import { consumers, producers, senders, stateOf, subscriptions } from "./listings.js";
import { queueMessages, subscriptionMessages } from "./messages.js";
import { showPolicy } from "./settings.js";
import * as sweeps from "./sweep.js";

/** To find a destination's jobs, the broker reads all jobs. So it is asked again only when their count has changed, and
 * after this many times as long as the last search took. */
const REST_PER_SEARCH = 20;

/** @param {string} destination */
function scheduledHint(destination) {
  const element = html("p", { class: "verdict accent", hidden: true });
  let [known, restsUntil] = [0, 0];
  /** @param {import("./api.js").Broker} broker */
  async function refresh({ jobs }) {
    if (jobs === known || (jobs > 0 && Date.now() < restsUntil)) return;
    [known, restsUntil] = [jobs, Infinity];
    const began = Date.now();
    const first = await get("jobs", { destination, limit: 1 }).then(({ items }) => items[0], () => undefined);
    restsUntil = Date.now() + REST_PER_SEARCH * (Date.now() - began);
    element.hidden = !first;
    element.replaceChildren(badge("Scheduled", "accent"), html("span", {},
      `Messages wait for their time, and are not counted here. The next is due ${instant(first?.due ?? 0)}. `,
      html("a", { href: `#/jobs/${encodeURIComponent(destination)}` }, "Show them")));
  }
  return { element, refresh };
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

  const pause = button("Pause", () => actions.setPaused(destination, !isPaused), "change");
  const header = html("header", {},
    html("div", {}, html("a", { href: parent }, isQueue ? "Queues /" : "Topics /"), html("h1", {}, name)),
    html("div", { class: "actions" },
      button("Send", () => actions.send(destination), "solid accent change"),
      button("Trace", () => (location.hash = `#/trace/${encodeURIComponent(destination)}`)),
      button("Policy", () => showPolicy(destination)),
      isQueue && pause,
      isQueue && button("Purge", () => sweeps.purge(destination), "bad change"),
      button(`Delete ${isQueue ? "queue" : "topic"}`, () => actions.removeDestination(destination, parent), "bad change")));
  const verdict = html("div");
  const tiles = html("dl", { class: "tiles" });
  const history = new History();
  const graphs = charts(history);
  const scheduled = scheduledHint(destination);
  const parts = [isQueue ? queueMessages : subscriptions, consumers, senders, producers].map((part) => part(destination));

  /** @type {(label: string, tone: string, words: string) => void} */
  const judge = (label, tone, words) =>
    patch(verdict, [html("p", { class: `verdict ${tone}` }, badge(label, tone), html("span", {}, words))]);

  /** @param {import("./api.js").Destination & {time: number}} view */
  function show(view) {
    [isPaused, tiles.hidden, graphs.element.hidden] = [view.paused, false, false];
    pause.textContent = isPaused ? "Resume" : "Pause";
    judge(...stateOf(view), view.reason);
    showTiles(tiles, [
      ["Depth", count(view.depth), `${count(view.in_flight)} in flight`],
      ["Producers", count(view.producers), "tied to it"],
      ["Consumers", count(view.consumers), "live"],
      ["Enqueued", count(view.enqueued), "since the start"],
      ["Dequeued", count(view.dequeued), "since the start"],
      ["Dead letters", count(view.dead_lettered), `${count(view.expired)} expired`],
    ]);
    history.record(view.time, view);
    graphs.draw();
  }

  /** @param {unknown} error */
  function showAbsence(error) {
    judge(isMissing(error) ? "Not there" : "Unavailable", "bad", describe(error));
    if (isMissing(error)) [tiles.hidden, graphs.element.hidden] = [true, true];
  }

  return {
    title: name,
    parent,
    content: [header, verdict, scheduled.element, tiles, graphs.element, ...parts.map(({ element }) => element)],
    refresh: (broker, isRoutine) => Promise.all([
      get(pathOf(destination)).then(show, showAbsence),
      scheduled.refresh(broker),
      ...parts.map((part) => part.refresh(isRoutine)),
    ]),
  };
}

/**
 * @param {string} clientId
 * @param {string} name
 * @returns {import("./main.js").Page}
 */
export function subscriptionPage(clientId, name) {
  const [parent, list] = ["#/subscriptions", subscriptionMessages(clientId, name)];
  const header = html("header", {}, html("div", {}, html("a", { href: parent }, "Subscriptions /"), html("h1", {}, `${name} of ${clientId}`)));
  return { title: name, parent, content: [header, list.element], refresh: (_, isRoutine) => list.refresh(isRoutine) };
}
