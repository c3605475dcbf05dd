// The broker's JSON API.

/**
 * @template T
 * @typedef {{time: number, total?: number, offset?: number, items: T[], next: string | number | null}} Listing
 */
/** @typedef {{enqueued: number, dequeued: number, expired: number, dead_lettered: number}} Counters */
/** @typedef {Counters & {depth: number, in_flight: number, producers: number, consumers: number}} Load */
/** @typedef {{used: number, limit: number}} Usage */
/**
 * @typedef {Load & {name: string, version: string, time: number, started: number, connections: number,
 *   queues: number, topics: number, subscriptions: number, jobs: number, memory: Usage, store: Usage,
 *   user: string | null, may_change: boolean}} Broker
 */
/** @typedef {Load & {name: string, kind: string, paused: boolean, state: string, reason: string}} Destination */
/** @typedef {{name?: string, type: string, value: unknown}} Typed */
/** @typedef {{text?: string, base64?: string, entries?: Typed[], truncated: boolean, problem?: string}} Body */
/**
 * @typedef {{sequence: number, id: string, timestamp: number, expiration: number, priority: number,
 *   persistent: boolean, redeliveries: number, in_flight: boolean, dead_letter: boolean, size: number, body_type: string,
 *   correlation_id: string | null, reply_to: string | null, type: string | null, group: string | null,
 *   original_destination: string | null, preview: string, properties: Typed[], body: Body}} Message
 */

/**
 * @param {string} method
 * @param {string} path
 * @param {object} [body]
 * @returns {Promise<any>}
 */
export async function call(method, path, body) {
  // Relative, for a proxy that adds a prefix, but without any login in the page's URL, which fetch refuses.
  const url = new URL(`api/${path}`, location.origin + location.pathname);
  const response = await fetch(url, {
    method,
    headers: body && { "Content-Type": "application/json" },
    body: body && JSON.stringify(body),
  }).catch(() => Promise.reject(new Error("The broker does not answer.")));
  const answer = await response.json().catch(() => ({ error: `Unexpected answer: ${response.status}` }));
  if (!response.ok || answer.error) throw new Error(answer.error);
  return answer;
}

/**
 * @param {string} path
 * @param {Record<string, string | number | undefined>} query
 */
export function get(path, query = {}) {
  const given = Object.entries(query).filter(([, value]) => value !== undefined && value !== "");
  return call("GET", `${path}?${new URLSearchParams(given.map(([name, value]) => [name, `${value}`]))}`);
}

/** @param {string} destination as in `queue://orders` */
export const pathOf = (destination) => `destinations/${encodeURIComponent(destination)}`;

/** @param {Destination} destination */
export const qualified = (destination) => `${destination.kind}://${destination.name}`;

/** @param {unknown} error */
export const describe = (error) => (error instanceof Error ? error.message : `${error}`);
