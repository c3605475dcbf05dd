// Deletes, moves and retries messages. Each dialog counts first, and then acts on no more than it has counted.

import { call, describe, get, pathOf } from "./api.js";
import { confirm, say, toast } from "./dialog.js";
import { count, counted } from "./format.js";
import { exists, qualify, targetField } from "./names.js";

/** @typedef {{sequences: number[]} | {selector: string} | {all: true}} Choice */

/** Each later batch is larger by what has been done, so Cancel is prompt and a deep queue takes few requests. */
const FIRST_BATCH = 100;

/**
 * @param {string} queue
 * @param {Choice} choice
 * @returns {Promise<{count: number, before?: number}>} the messages that arrive later are at `before` or beyond
 */
async function tally(queue, choice) {
  if ("sequences" in choice) return { count: choice.sequences.length };
  return get(`${pathOf(queue)}/count`, "selector" in choice ? choice : {});
}

/** @param {Choice} choice */
function scopeOf(choice) {
  if ("sequences" in choice) return undefined;
  const which = "selector" in choice ? `all that matches ${choice.selector}` : "all that the queue holds";
  return say(`That is ${which}. Messages that arrive from now on stay.`);
}

/**
 * @param {string} queue
 * @param {Choice} choice
 * @param {object} options
 * @param {string} options.route
 * @param {string} options.verb
 * @param {string} options.past
 * @param {Element[]} options.content
 */
async function sweep(queue, choice, { route, verb, past, content }) {
  const page = location.hash;
  const found = await Promise.all([get("broker"), tally(queue, choice)]).catch((error) => toast(describe(error)));
  if (!found || location.hash !== page || document.querySelector("dialog[open]")) return;
  const [{ started }, { count: total, before }] = found;
  document.dispatchEvent(new Event("changed"));
  if (total === 0) return toast(`There is nothing to ${verb.toLowerCase()} in ${queue}.`);

  let [done, skipped] = [0, 0];
  /** @type {number | null | undefined} the last sequence that was handled, or null at the end */
  let after;
  const isOver = () => after === null || done >= total;
  const soFar = () => `${past} ${count(done)} of ${counted(total, "message")}.`;
  confirm({
    title: `${verb} ${counted(total, "message")} from ${queue}?`,
    content: [scopeOf(choice), ...content],
    verb,
    destroys: route === "delete",
    stops: true,
    act: async (fields, { isCancelled, progress }) => {
      // A restart may give the same sequence numbers to other messages.
      if ((await get("broker")).started !== started) throw new Error("The broker has restarted. Cancel, and choose the messages again.");
      const to = "to" in fields ? qualify(fields.to) : undefined;
      const isNew = to !== undefined && !(await exists(to));
      while (!isOver()) {
        if (isCancelled()) return `Cancelled. ${soFar()}`;
        const limit = Math.min(total - done, FIRST_BATCH + done);
        const batch = await call("POST", `${pathOf(queue)}/${route}`, { ...choice, to, after, before, limit })
          .catch((error) => Promise.reject(done > 0 ? new Error(`${soFar()} Then: ${describe(error)}`) : error));
        [done, skipped, after] = [done + batch.count, skipped + batch.skipped, batch.next];
        progress(soFar());
      }
      const gone = total - done - skipped;
      return [
        isCancelled() && "It was too late to cancel.",
        `${past} ${counted(done, "message")}.`,
        skipped > 0 && `${count(skipped)} stayed.`,
        gone > 0 && `${count(gone)} had left already.`,
        isNew && `${to} is new.`,
      ].filter(Boolean).join(" ");
    },
  });
}

const forGood = () => say("This cannot be undone. Messages that consumers hold stay with them.");

/** @param {string} queue */
export const purge = (queue) => sweep(queue, { all: true }, { route: "delete", verb: "Purge", past: "Purged", content: [forGood()] });

/** @type {(queue: string, choice: Choice) => Promise<void>} */
export const deleteMessages = (queue, choice) =>
  sweep(queue, choice, { route: "delete", verb: "Delete", past: "Deleted", content: [forGood()] });

/** @type {(queue: string, choice: Choice) => Promise<void>} */
export const move = (queue, choice) => sweep(queue, choice, {
  route: "move",
  verb: "Move",
  past: "Moved",
  content: targetField(),
});

/** @type {(queue: string, choice: Choice) => Promise<void>} */
export const retry = (queue, choice) => sweep(queue, choice, {
  route: "retry",
  verb: "Retry",
  past: "Retried",
  content: [
    say("Each dead letter goes back to where it failed. Other messages stay."),
    say("A topic's letter goes only to the subscriptions in its property dlqSubscriptions: the one that failed, or those "
      + "that had not been sent it when it expired. It stays if they are gone. Without that property it goes to the whole topic."),
  ],
});
