// A table of one page of a listing. The broker searches, sorts and pages, so its size does not matter here.

import { describe, isMissing } from "./api.js";
import { button, html, patch } from "./dom.js";
import { count } from "./format.js";
import { recall, remember } from "./visit.js";

/**
 * @template T
 * @typedef {object} Column
 * @property {string} label
 * @property {(row: T) => import("./dom.js").Child} cell
 * @property {string} [sort] the broker's name for it
 * @property {string} [style]
 * @property {(rows: T[]) => boolean} [when] whether to show the column
 */
/** @typedef {{search: string, sort?: string, after?: string | number}} Query */
/** @typedef {{element: HTMLElement, refresh: () => Promise<void>}} Part */

/**
 * @template T
 * @param {object} options
 * @param {string} options.title
 * @param {string} [options.empty] what to say instead of no rows; without it, an empty table is hidden
 * @param {Column<T>[]} options.columns
 * @param {(row: T) => string} options.key
 * @param {(query: Query) => Promise<import("./api.js").Listing<T>>} options.load
 * @param {(rows: T[]) => void} [options.beforeShowing]
 * @param {string} [options.sort] a column, behind a minus if it descends
 * @param {string} [options.search] the hint in the search box; without it there is none
 * @param {boolean} [options.searchesOnEnter]
 * @param {Element[]} [options.tools]
 * @returns {Part & {rewind: () => Promise<void>, typed: () => string, applySearch: () => Promise<void>}}
 */
export function table({ title, empty, columns, key, load, beforeShowing, sort, search: hint, searchesOnEnter, tools = [] }) {
  /** @type {(string | number)[]} where each page after the first begins, up to this one */
  let trail = recall(title)?.trail ?? [];
  /** @type {string | number | null} */
  let following = null;
  /** @type {Map<string, HTMLTableRowElement>} */
  let rows = new Map();
  let [search, latest] = [recall(title)?.search ?? "", 0];
  sort = recall(title)?.sort ?? sort;

  const box = html("input", { type: "search", value: search, placeholder: hint, "aria-label": hint, spellcheck: "false" });
  const applySearch = () => {
    search = box.value.trim();
    return rewind();
  };
  box.addEventListener("input", () => (!searchesOnEnter || !box.value) && applySearch());
  box.addEventListener("keydown", (event) => event.key === "Enter" && applySearch());

  const headings = columns.map((column) => html("th", { scope: "col", class: column.style },
    column.sort ? button(column.label, () => sortBy(column), "plain") : column.label));
  const body = html("tbody");
  const grid = html("table", { "aria-label": title }, html("thead", {}, html("tr", {}, ...headings)), body);
  const nothing = html("p", { class: "empty", hidden: true });
  const problem = html("p", { class: "problem", role: "alert", hidden: true });
  const range = html("span");
  const previous = button("Previous", () => turnTo(trail.slice(0, -1)));
  const next = button("Next", () => following !== null && trail.at(-1) !== following && turnTo([...trail, following]));
  const footer = html("footer", { hidden: true }, range, previous, next);

  /** @param {Column<T>} column */
  function sortBy(column) {
    const first = column.style === "number" ? `-${column.sort}` : column.sort;
    const second = column.style === "number" ? column.sort : `-${column.sort}`;
    sort = sort === first ? second : first;
    return rewind();
  }

  /** @param {(string | number)[]} pages */
  function turnTo(pages) {
    trail = pages;
    if (element.isConnected) remember(title, { trail, search, sort });
    return refresh();
  }

  const rewind = () => turnTo([]);

  /** @param {import("./api.js").Listing<T>} listing */
  function show({ items, total, offset = 0, next: cursor }) {
    const focused = document.activeElement;
    const isHidden = columns.map(({ when }) => when !== undefined && !when(items));
    rows = new Map(items.map((item) => {
      const row = rows.get(key(item)) ?? html("tr");
      patch(row, columns.map(({ cell, style }, index) => html("td", { class: style, hidden: isHidden[index] }, cell(item))));
      return [key(item), row];
    }));
    const ordered = [...rows.values()];
    if (ordered.length !== body.rows.length || ordered.some((row, index) => row !== body.rows[index])) {
      body.replaceChildren(...ordered);
      if (focused instanceof HTMLElement && body.contains(focused)) focused.focus({ preventScroll: true });
    }
    columns.forEach((column, index) => {
      const order = sort === column.sort ? "ascending" : sort === `-${column.sort}` ? "descending" : null;
      [headings[index].ariaSort, headings[index].hidden] = [column.sort ? order : null, isHidden[index]];
    });
    following = cursor;
    [grid.hidden, nothing.hidden] = [items.length === 0, items.length > 0];
    nothing.textContent = search ? "Nothing matches." : empty ?? "";
    element.hidden = empty === undefined && items.length === 0 && !search;
    [previous.disabled, next.disabled] = [trail.length === 0, cursor === null];
    footer.hidden = previous.disabled && next.disabled;
    range.textContent = total === undefined
      ? `Page ${trail.length + 1}`
      : `${count(offset + 1)}–${count(offset + items.length)} of ${count(total)}`;
  }

  /** @returns {Promise<void>} */
  async function refresh() {
    const mine = ++latest;
    try {
      const listing = await load({ search, sort, after: trail.at(-1) });
      if (mine !== latest) return;
      if (listing.items.length === 0 && trail.length > 0) return await turnTo(trail.slice(0, -1));
      problem.hidden = true;
      beforeShowing?.(listing.items);
      show(listing);
    } catch (error) {
      if (mine !== latest) return;
      [problem.hidden, problem.textContent] = [false, describe(error)];
      if (!isMissing(error)) return;
      beforeShowing?.([]);
      show({ time: 0, items: [], next: null });
      nothing.hidden = true;
    }
  }

  const element = html("section", { class: "card", hidden: empty === undefined },
    html("header", {}, html("h2", {}, title), ...tools, hint && box),
    problem, html("div", { class: "scroll" }, grid), nothing, footer);
  return { element, refresh, rewind, typed: () => box.value.trim(), applySearch };
}
