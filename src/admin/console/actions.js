// Every change that the console can make, each behind its confirmation.

import { call, pathOf } from "./api.js";
import { confirm, field } from "./dialog.js";
import { html } from "./dom.js";
import { count, counted } from "./format.js";

/** @typedef {{sequences: number[]} | {selector: string} | {all: true}} Choice */

/** @param {string} text */
const say = (text) => html("p", { class: "muted" }, text);

/** @param {Choice} choice */
function chosen(choice) {
  if ("sequences" in choice) return counted(choice.sequences.length, "message");
  return "selector" in choice ? `the messages that match ${choice.selector}` : "all messages";
}

/**
 * @param {string} done
 * @param {{count: number, skipped: number}} outcome
 */
function report(done, outcome) {
  const rest = outcome.skipped > 0 ? ` ${count(outcome.skipped)} stayed.` : "";
  return `${done} ${counted(outcome.count, "message")}.${rest}`;
}

/** @param {string} queue */
export function purge(queue) {
  confirm({
    title: `Purge ${queue}?`,
    content: [say("Every waiting message is deleted for good. Those that consumers hold stay with them.")],
    verb: "Purge",
    destroys: true,
    act: async () => report("Purged", await call("POST", `${pathOf(queue)}/purge`)),
  });
}

/**
 * @param {string} queue
 * @param {Choice} choice
 */
export function deleteMessages(queue, choice) {
  confirm({
    title: `Delete ${chosen(choice)}?`,
    content: [say("This cannot be undone. Messages that consumers hold stay with them.")],
    verb: "Delete",
    destroys: true,
    act: async () => report("Deleted", await call("POST", `${pathOf(queue)}/delete`, choice)),
  });
}

/**
 * @param {string} queue
 * @param {Choice} choice
 */
export function move(queue, choice) {
  confirm({
    title: `Move ${chosen(choice)}?`,
    content: [field("To", "to", { required: true, placeholder: "orders.parked, or topic://prices" })],
    verb: "Move",
    act: async ({ to }) => report("Moved", await call("POST", `${pathOf(queue)}/move`, { ...choice, to })),
  });
}

/**
 * @param {string} queue
 * @param {Choice} choice
 */
export function retry(queue, choice) {
  confirm({
    title: `Retry ${chosen(choice)}?`,
    content: [say("Each dead letter goes back to where it failed. Other messages stay.")],
    verb: "Retry",
    act: async () => report("Retried", await call("POST", `${pathOf(queue)}/retry`, choice)),
  });
}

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
    act: ({ name }) => call("PUT", pathOf(`${kind}://${name}`)).then(() => `Created ${kind}://${name}.`),
  });
}

/**
 * @param {object} removal
 * @param {string} removal.verb
 * @param {string} removal.what
 * @param {string} removal.effect
 * @param {string} removal.path
 * @param {string} [removal.leaveTo] the page to show afterwards
 */
export function remove({ verb, what, effect, path, leaveTo }) {
  confirm({
    title: `${verb} ${what}?`,
    content: [say(effect)],
    verb,
    destroys: true,
    act: async () => {
      await call("DELETE", path);
      if (leaveTo) location.hash = leaveTo;
      return `${verb}d ${what}.`;
    },
  });
}

/** @param {string} text a JSON object, or nothing */
function parseProperties(text) {
  try {
    return JSON.parse(text.trim() || "{}");
  } catch {
    throw new Error('Properties must be a JSON object, such as {"region": "eu"}.');
  }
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
      await call("POST", `${pathOf(destination)}/messages`, {
        text: fields.text,
        properties: parseProperties(fields.properties),
        persistent: fields.delivery === "Persistent",
        priority: Number(fields.priority),
        time_to_live: Number(fields.seconds) * 1000,
        correlation_id: fields.correlation || undefined,
        reply_to: fields.reply || undefined,
        group: fields.group || undefined,
      });
      return "Sent 1 message.";
    },
  });
}
