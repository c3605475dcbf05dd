// Keyboard shortcuts, beyond the Tab, Enter and Escape that the browser provides.

import { open } from "./dialog.js";
import { button, metadata, html } from "./dom.js";

export function showKeys() {
  /** @type {[string, string][]} */
  const keys = [
    ["1 to 9", "Go to a page"],
    ["/", "Search"],
    ["j or k", "Next or previous row"],
    ["Enter", "Open it"],
    ["Esc", "Close a dialog, or leave the search"],
    ["?", "This list"],
  ];
  open("Keys", [metadata(keys.map(([key, effect]) => [html("kbd", {}, key), effect]))], (close) => [button("Close", close)]);
}

/** @param {number} step */
function moveFocus(step) {
  const rows = [...document.querySelectorAll("main tbody tr")].filter((row) => row.querySelector("a, button"));
  const current = rows.findIndex((row) => row.contains(document.activeElement));
  const target = rows[Math.max(0, current + step)]?.querySelector("a, button");
  if (target instanceof HTMLElement) target.focus();
}

/** @param {KeyboardEvent} event */
export function handleKey(event) {
  const { key, target } = event;
  if (event.ctrlKey || event.metaKey || event.altKey || document.querySelector("dialog[open]")) return;
  const search = document.querySelector("main input[type=search]");
  const page = document.querySelectorAll("nav a")[Number(key) - 1];
  const isInRow = target instanceof Element && target.closest("tbody") !== null;

  if (target instanceof HTMLInputElement && target.type === "search") {
    if (key === "Escape") target.blur();
    else if (key === "ArrowDown") moveFocus(1);
    else return;
  } else if (key === "/" && search instanceof HTMLElement) search.focus();
  else if (key === "j" || (key === "ArrowDown" && isInRow)) moveFocus(1);
  else if (key === "k" || (key === "ArrowUp" && isInRow)) moveFocus(-1);
  else if (key === "?") showKeys();
  else if (page instanceof HTMLElement) page.click();
  else return;
  event.preventDefault();
}
