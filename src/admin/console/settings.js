// The settings that hold now, and the policy of one destination.

import { call, describe, get, pathOf } from "./api.js";
import { confirm, open, say, toast } from "./dialog.js";
import { button, html, patch } from "./dom.js";
import { showJson } from "./viewer.js";

const UNITS = "Times are in milliseconds, and sizes in bytes.";

/** @param {string} destination */
export async function showPolicy(destination) {
  const policy = await get(`${pathOf(destination)}/policy`).catch((error) => toast(describe(error)));
  if (!policy) return;
  const pane = html("div", { class: "body", tabindex: 0, role: "region", "aria-label": "Policy" }, showJson(JSON.stringify(policy)));
  open(`The policy of ${destination}`, [say(UNITS), pane], (close) => [button("Close", close)], "wide");
}

/** @returns {import("./main.js").Page} */
export function settingsPage() {
  const [outcome, pane] = [html("div", { class: "stack" }), html("div", { class: "body whole" })];
  const reload = () => confirm({
    title: "Reload the settings?",
    content: [say("The broker reads its settings file again. If that has a fault, nothing changes.")],
    verb: "Reload",
    act: async () => {
      /** @type {{applied: string[], need_restart: string[], warnings: string[]}} */
      const { applied, need_restart: needRestart, warnings } = await call("POST", "reload");
      const notes = [...(needRestart.length > 0 ? [`These changes need a restart: ${needRestart.join(", ")}.`] : []), ...warnings];
      patch(outcome, notes.map((note) => html("p", { class: "verdict warn" }, note)));
      return applied.length > 0 ? `Reloaded, with changes to ${applied.join(", ")}.` : "Reloaded.";
    },
  });
  return {
    title: "Settings",
    content: [
      html("header", {}, html("h1", {}, "Settings"), button("Reload", reload, "change")),
      outcome, say(`These hold now. Passwords are left out. ${UNITS}`), pane,
    ],
    refresh: async (_, isRoutine) => isRoutine || patch(pane, [await get("settings").then(
      (settings) => showJson(JSON.stringify(settings)),
      (error) => html("p", { class: "problem" }, describe(error)))]),
  };
}
