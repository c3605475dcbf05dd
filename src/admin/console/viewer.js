// One message: its headers, its properties, and its body as text, JSON, a map or hex.

import { describe, get } from "./api.js";
import { open, toast } from "./dialog.js";
import { button, metadata, html, muted } from "./dom.js";
import { bytes, instant } from "./format.js";
import { deleteMessages, move, retry } from "./sweep.js";

const JSON_TOKEN = /"(?:[^"\\]|\\.)*"(?:\s*:)?|\{\s*\}|\[\s*\]|[{}[\],]|[^\s{}[\],]+/g;
const INDENT_MAX = 32;

/** @param {string} text */
function isJson(text) {
  try {
    return typeof JSON.parse(text) === "object";
  } catch {
    return false;
  }
}

/**
 * Indents the text itself, because parsing would round long numbers and drop repeated keys.
 * @param {string} text
 */
export function showJson(text) {
  const view = html("pre");
  let depth = 0;
  const newLine = (/** @type {number} */ change) => `\n${"  ".repeat(Math.min((depth += change), INDENT_MAX))}`;
  for (const [token] of text.matchAll(JSON_TOKEN)) {
    if (token === "{" || token === "[") view.append(token + newLine(1));
    else if (token === "}" || token === "]") view.append(newLine(-1) + token);
    else if (token === ",") view.append(token + newLine(0));
    else if (token.endsWith(":")) view.append(html("span", { class: "accent" }, token), " ");
    else view.append(html("span", { class: token.startsWith('"') ? "good" : "warn" }, token));
  }
  return view;
}

/** @param {Uint8Array} data */
function showHex(data) {
  const lines = [];
  for (let offset = 0; offset < data.length; offset += 16) {
    const row = [...data.subarray(offset, offset + 16)];
    const digits = row.map((byte) => byte.toString(16).padStart(2, "0")).join(" ");
    const letters = row.map((byte) => (byte >= 32 && byte < 127 ? String.fromCharCode(byte) : "·")).join("");
    lines.push(`${offset.toString(16).padStart(8, "0")}  ${digits.padEnd(47)}  ${letters}`);
  }
  return html("pre", {}, lines.join("\n"));
}

/**
 * Keeps a fraction as the broker wrote it, so that the double 10.0 does not show as 10.
 * @param {string} _
 * @param {unknown} value
 * @param {{source?: string}} [context] older browsers give none
 */
function keepFractions(_, value, context) {
  const isFraction = typeof value === "number" && /[.e]/.test(context?.source ?? "");
  return isFraction ? /** @type {any} */ (JSON).rawJSON(context?.source) : value;
}

/** @param {import("./api.js").Typed[]} entries */
function showEntries(entries) {
  return metadata(entries.map(({ name, type, value }, index) => [
    name ?? `${index}`,
    html("span", {}, html("code", {}, typeof value === "string" ? value : JSON.stringify(value)), html("small", {}, type)),
  ]));
}

/** @param {Uint8Array} data */
function asText(data) {
  try {
    return new TextDecoder("utf-8", { fatal: true }).decode(data, { stream: true });
  } catch {
    return undefined;
  }
}

/**
 * The ways to show a body, the best first.
 * @param {import("./api.js").Body} body
 * @returns {[string, () => Element][]}
 */
function viewsOf({ entries, base64, text: given }) {
  if (entries) return [[entries[0]?.name === undefined ? "Values" : "Map", () => showEntries(entries)]];
  if (given === undefined && base64 === undefined) return [["None", () => muted("This message has no body.")]];
  const data = base64 === undefined
    ? new TextEncoder().encode(given)
    : Uint8Array.from(atob(base64), (character) => character.charCodeAt(0));
  const text = given ?? (data.includes(0) ? undefined : asText(data));
  /** @type {[string, () => Element][]} */
  const views = [["Hex", () => showHex(data)]];
  if (text !== undefined) views.unshift(["Text", () => html("pre", {}, text)]);
  if (text !== undefined && isJson(text)) views.unshift(["JSON", () => showJson(text)]);
  return views;
}

/** @param {import("./api.js").Message} message */
function showBody({ body, body_type: type, size }) {
  const pane = html("div", { class: "body", tabindex: 0, role: "region", "aria-label": "Body" });
  const tabs = viewsOf(body).map(([label, render]) => {
    const tab = button(label, () => {
      for (const other of tabs) other.ariaPressed = `${other === tab}`;
      pane.replaceChildren(render());
    });
    return tab;
  });
  tabs[0].click();
  return [
    html("div", { class: "spread" },
      html("h3", {}, "Body ", muted(`${type}, ${bytes(size)} with properties`)),
      tabs.length > 1 && html("div", { class: "actions" }, ...tabs)),
    pane,
    body.problem && html("p", { class: "problem" }, body.problem),
    body.truncated && muted("Only the beginning is shown."),
  ];
}

/**
 * @param {string} path
 * @param {{query?: Record<string, string>, queue?: string}} place only a queue's message can be acted on
 */
export async function viewMessage(path, { query, queue } = {}) {
  /** @type {import("./api.js").Message | void} */
  const message = await get(path, query, { reviver: keepFractions })
    .catch((error) => toast(describe(error)));
  if (!message) return;
  const headers = metadata([
    ["Id", html("code", {}, message.id)],
    ["Sent", instant(message.timestamp)],
    ["Expires", instant(message.expiration)],
    ["Delivery", `${message.persistent ? "Persistent" : "Non-persistent"}, priority ${message.priority}`],
    ["State", message.in_flight && "With a consumer, not yet acknowledged"],
    ["Redeliveries", message.redeliveries > 0 && `${message.redeliveries}`],
    ["Correlation id", message.correlation_id],
    ["Reply to", message.reply_to],
    ["Type", message.type],
    ["Group", message.group],
    ["Came from", message.original_destination],
    ["Cause", message.cause],
  ]);
  const properties = message.properties.length > 0 ? [html("h3", {}, "Properties"), showEntries(message.properties)] : [];
  open("Message", [headers, ...properties, ...showBody(message)], (close) => {
    const action = (/** @type {string} */ label, /** @type {typeof move} */ act, style = "") =>
      queue !== undefined && !message.in_flight && button(label, () => {
        close();
        act(queue, { sequences: [message.sequence] });
      }, `change ${style}`);
    return [
      message.dead_letter && action("Retry", retry),
      action("Move", move),
      action("Delete", deleteMessages, "bad"),
      button("Close", close),
    ];
  }, "wide");
}
