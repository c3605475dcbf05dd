// The changes to destinations, connections, subscriptions and jobs, each behind its confirmation, and Send.

import { call, describe, get, pathOf, withQuery } from "./api.js";
import { confirm, field, say, toast } from "./dialog.js";
import { html } from "./dom.js";
import { counted } from "./format.js";
import { exists, qualify } from "./names.js";

/**
 * @param {string} queue
 * @param {boolean} paused
 */
export function setPaused(queue, paused) {
  const verb = paused ? "Pause" : "Resume";
  confirm({
    title: `${verb} ${queue}?`,
    content: [say(paused ? "Consumers get nothing more until it is resumed. Producers can still send." : "Consumers get its messages again.")],
    verb,
    act: () => call("POST", `${pathOf(queue)}/${verb.toLowerCase()}`).then(() => `${verb}d ${queue}.`),
  });
}

/** @param {string} kind */
export function create(kind) {
  confirm({
    title: `New ${kind}`,
    content: [field("Name", "name", { required: true })],
    verb: "Create",
    act: async ({ name }) => {
      const destination = qualify(name, kind);
      if (await exists(destination)) throw new Error(`${destination} exists already.`);
      await call("PUT", pathOf(destination));
      return `Created ${destination}.`;
    },
  });
}

/**
 * @param {object} removal
 * @param {string} removal.verb
 * @param {string} removal.what
 * @param {string} removal.effect
 * @param {string} removal.path
 * @param {Record<string, string>} [removal.query]
 * @param {Record<string, number>} [removal.bounds] the broker refuses the removal if messages have arrived beyond these
 * @param {string} [removal.leaveTo] the page to show afterwards
 */
export function remove({ verb, what, effect, path, query, bounds, leaveTo }) {
  const later = html("label", { class: "actions" },
    html("input", { type: "checkbox", name: "later" }), "Also delete the messages that have arrived since this count");
  confirm({
    title: `${verb} ${what}?`,
    content: [say(effect), bounds && later],
    verb,
    destroys: true,
    act: async (fields) => {
      await call("DELETE", withQuery(path, { ...query, ...(fields.later ? {} : bounds) }));
      if (leaveTo) location.hash = leaveTo;
      return `${verb}d ${what}.`;
    },
  });
}

/**
 * @param {string} destination
 * @param {string} leaveTo
 */
export async function removeDestination(destination, leaveTo) {
  const view = await get(pathOf(destination)).catch((error) => toast(describe(error)));
  if (!view) return;
  remove({
    verb: "Delete",
    what: `${destination} with ${counted(view.depth, "message")}`,
    effect: "This cannot be undone.",
    path: pathOf(destination),
    bounds: { max_depth: view.depth, max_enqueued: view.enqueued },
    leaveTo,
  });
}

/** @param {{client_id: string, name: string}} subscription */
export async function removeSubscription({ client_id, name }) {
  /** @type {import("./api.js").Listing<any> | void} */
  const listing = await get("subscriptions", { search: name, limit: "all" }).catch((error) => toast(describe(error)));
  if (!listing) return;
  const row = listing.items.find((item) => item.client_id === client_id && item.name === name);
  if (!row) return toast(`${client_id} has no subscription ${name} any more.`);
  remove({
    verb: "Delete",
    what: `the subscription ${name} of ${client_id} with ${counted(row.depth, "message")}`,
    effect: `It subscribes to ${row.destination}. The messages that it has not acknowledged are lost to it.`,
    path: "subscriptions",
    query: { client_id, name },
    bounds: { max_depth: row.depth },
  });
}

/**
 * Returns the text as it was typed, because parsing would round long numbers and turn 10.0 into 10.
 * @param {string} typed a JSON object, or nothing
 */
function checkedProperties(typed) {
  const text = typed.trim() || "{}";
  try {
    if (JSON.parse(text) && text.startsWith("{")) return text;
  } catch {
    // The refusal below covers this case too.
  }
  throw new Error('Properties must be a JSON object, such as {"region": "eu"}.');
}

/** @param {string} destination */
export function send(destination) {
  confirm({
    title: `Send to ${destination}`,
    content: [
      html("label", {}, "Text", html("textarea", { name: "text", rows: 6, spellcheck: "false" })),
      field("Properties, as JSON", "properties", { class: "mono", placeholder: '{"region": "eu", "attempt": 1}' }),
      html("div", { class: "fields" },
        html("label", {}, "Delivery", html("select", { name: "delivery" },
          html("option", {}, "Persistent"), html("option", {}, "Non-persistent"))),
        field("Priority", "priority", { type: "number", min: 0, max: 9, value: 4, required: true }),
        field("Time to live, in seconds", "seconds", { type: "number", min: 0, placeholder: "For ever" }),
        field("Correlation id", "correlation"),
        field("Reply to", "reply"),
        field("Group", "group")),
    ],
    verb: "Send",
    act: async (fields) => {
      const rest = JSON.stringify({
        text: fields.text,
        persistent: fields.delivery === "Persistent",
        priority: Number(fields.priority),
        time_to_live: Number(fields.seconds) * 1000,
        correlation_id: fields.correlation || undefined,
        reply_to: fields.reply || undefined,
        group: fields.group || undefined,
      });
      await call("POST", `${pathOf(destination)}/messages`, `{"properties":${checkedProperties(fields.properties)},${rest.slice(1)}`);
      return "Sent 1 message.";
    },
  });
}
