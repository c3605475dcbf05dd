// The broker's JSON API.

/**
 * @template T
 * @typedef {{time: number, total?: number, offset?: number, items: T[], next: string | number | null}} Listing
 */
/** @typedef {{enqueued: number, dequeued: number, expired: number, dead_lettered: number}} Counters */
/** @typedef {Counters & {depth: number, in_flight: number, producers: number, consumers: number}} Load */
/** @typedef {{role: string, epoch: number, lag: number, database_error: string | null, database_full: boolean}} Group */
/** @typedef {{used: number, limit: number}} Usage */
/**
 * @typedef {Load & {name: string, version: string, time: number, started: number, connections: number,
 *   queues: number, topics: number, subscriptions: number, jobs: number, memory: Usage, store: Usage,
 *   group: Group | null, user: string | null, may_change: boolean}} Broker
 */
/** @typedef {Load & {name: string, kind: string, paused: boolean, state: string, reason: string}} Destination */
/** @typedef {{name?: string, type: string, value: unknown}} Typed */
/** @typedef {{text?: string, base64?: string, entries?: Typed[], truncated: boolean, problem?: string}} Body */
/**
 * @typedef {{sequence: number, id: string, timestamp: number, expiration: number, priority: number,
 *   persistent: boolean, redeliveries: number, in_flight: boolean, dead_letter: boolean, size: number, body_type: string,
 *   correlation_id: string | null, reply_to: string | null, type: string | null, group: string | null,
 *   original_destination: string | null, cause: string | null, preview: string, properties: Typed[], body: Body}} Message
 */

/**
 * @typedef {object} Options
 * @property {AbortSignal} [signal]
 * @property {(key: string, value: unknown) => unknown} [reviver]
 */

/** An answer that says no. */
export class Refusal extends Error {
  /**
   * @param {number} status
   * @param {string} reason
   */
  constructor(status, reason) {
    super(reason);
    this.status = status;
  }
}

/** @param {unknown} error */
export const isMissing = (error) => error instanceof Refusal && error.status === 404;

/**
 * The URL is relative, for a proxy that adds a prefix. It lacks any login in the page's URL, which fetch refuses.
 * @param {string} path
 */
export const urlOf = (path) => new URL(path, location.origin + location.pathname);

/**
 * @param {string} method
 * @param {string} path
 * @param {object | string} [body] a string is JSON already
 * @param {Options} [options]
 * @returns {Promise<any>}
 */
export async function call(method, path, body, { signal, reviver } = {}) {
  const url = urlOf(`api/${path}`);
  const silence = () => Promise.reject(new Error(
    method === "GET" ? "The broker does not answer." : "The broker did not answer, so the change may or may not have been made."));
  const response = await fetch(url, {
    method,
    signal,
    headers: body ? { "Content-Type": "application/json" } : undefined,
    body: typeof body === "object" ? JSON.stringify(body) : body,
  }).catch(silence);
  const text = await response.text().catch(silence);
  let answer;
  try {
    answer = JSON.parse(text, reviver);
  } catch {
    throw new Error(`Unexpected answer: ${response.status}`);
  }
  if (!response.ok || answer.error) throw new Refusal(response.status, answer.error);
  return answer;
}

/**
 * @param {string} path
 * @param {Record<string, string | number | undefined>} query
 */
export function withQuery(path, query) {
  const given = Object.entries(query).filter(([, value]) => value !== undefined && value !== "");
  return `${path}?${new URLSearchParams(given.map(([name, value]) => [name, `${value}`]))}`;
}

/**
 * @param {string} path
 * @param {Record<string, string | number | undefined>} query
 * @param {Options} [options]
 */
export const get = (path, query = {}, options) => call("GET", withQuery(path, query), undefined, options);

/** @param {string} destination as in `queue://orders` */
export const pathOf = (destination) => `destinations/${encodeURIComponent(destination)}`;

/** @param {Destination} destination */
export const qualified = (destination) => `${destination.kind}://${destination.name}`;

/** @param {unknown} error */
export const describe = (error) => (error instanceof Error ? error.message : `${error}`);

/** A browser forgets a Basic login only for another one that the same port accepts, and only this API can hand it one. */
export const logOut = () => new Promise((resolve, reject) => {
  const request = new XMLHttpRequest();
  request.open("GET", urlOf("logout"), true, "logged-out", "logged-out");
  request.addEventListener("loadend", () => (request.status === 200 ? resolve(undefined) : reject(new Error("Close the browser to log out."))));
  request.send();
});
