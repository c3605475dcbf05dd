// Live charts. The broker only counts; rates and their history are worked out here.

import { html, patch, svg } from "./dom.js";
import { compact, count, duration, rate } from "./format.js";

/** @typedef {{time: number, depth: number, inFlight: number, sent: number, taken: number}} Sample */
/** @typedef {{label: string, tone: string, of: (sample: Sample) => number}} Series */

const SPANS = [30_000, 60_000, 120_000, 300_000];
const SPAN_MAX = Math.max(...SPANS);
const MARGIN = { left: 52, right: 18, top: 8, bottom: 28 };

export class History {
  /** @type {Sample[]} */
  samples = [];
  /** @type {{time: number, enqueued: number, dequeued: number} | undefined} */
  #counters;

  /**
   * @param {number} time
   * @param {import("./api.js").Load} load
   */
  record(time, { enqueued, dequeued, depth, in_flight: inFlight }) {
    const before = this.#counters;
    // A refresh right after another, as follows an action, would give a wild rate.
    if (before && Math.abs(time - before.time) < 500) return;
    this.#counters = { time, enqueued, dequeued };
    if (!before) return;
    // Counters start again when the broker does.
    const perSecond = (/** @type {number} */ change) => Math.max(0, (change * 1000) / (time - before.time));
    const [sent, taken] = [perSecond(enqueued - before.enqueued), perSecond(dequeued - before.dequeued)];
    this.samples = this.samples.filter((sample) => sample.time < time && sample.time >= time - SPAN_MAX);
    this.samples.push({ time, depth, inFlight, sent, taken });
  }
}

/** @param {number} peak the least round number with a whole half that is not below it */
function ceiling(peak) {
  const magnitude = 10 ** Math.floor(Math.log10(Math.max(peak, 1)));
  return ([2, 4, 6, 8].find((step) => step * magnitude >= peak) ?? 10) * magnitude;
}

/**
 * @param {string} title
 * @param {History} history
 * @param {Series[]} series
 * @param {(value: number) => string} format
 */
function chart(title, history, series, format) {
  const legend = html("div", { class: "actions" });
  const plot = svg("svg", { role: "img", "aria-label": `${title} over time`, pointermove: point, pointerleave: point });
  /** @type {number | undefined} */
  let pointer;

  /** @param {PointerEvent} event */
  function point(event) {
    pointer = event.type === "pointermove" ? event.clientX - plot.getBoundingClientRect().left : undefined;
    draw();
  }

  function draw() {
    const { samples } = history;
    const end = samples.at(-1)?.time ?? 0;
    const span = SPANS.find((span) => span >= end - (samples[0]?.time ?? 0)) ?? SPAN_MAX;
    const top = ceiling(Math.max(0, ...series.flatMap(({ of }) => samples.map(of))));
    const [right, bottom] = [plot.clientWidth - MARGIN.right, plot.clientHeight - MARGIN.bottom];
    const x = (/** @type {number} */ time) => right - ((end - time) / span) * (right - MARGIN.left);
    const y = (/** @type {number} */ value) => bottom - (value / top) * (bottom - MARGIN.top);
    const shown = samples.find((sample) => pointer !== undefined && x(sample.time) >= pointer) ?? samples.at(-1);

    const parts = [0, top / 2, top].flatMap((value) => [
      svg("line", { class: "grid", x1: MARGIN.left, x2: right, y1: y(value), y2: y(value) }),
      svg("text", { x: MARGIN.left - 9, y: y(value) + 4, "text-anchor": "end" }, compact(value)),
    ]);
    parts.push(
      svg("text", { x: MARGIN.left, y: bottom + 18 }, `${duration(span)} ago`),
      svg("text", { x: right, y: bottom + 18, "text-anchor": "end" }, "now"),
    );
    if (shown) {
      const at = x(shown.time);
      if (pointer !== undefined) parts.push(svg("line", { class: "cursor", x1: at, x2: at, y1: y(0), y2: y(top) }));
      for (const { tone, of } of series) {
        const line = `M${samples.map((sample) => `${x(sample.time)},${y(of(sample))}`).join("L")}`;
        parts.push(svg("g", { class: tone },
          svg("path", { class: "area", d: `${line}V${bottom}H${x(samples[0].time)}Z` }),
          svg("path", { class: "line", d: line }),
          svg("circle", { cx: at, cy: y(of(shown)), r: 3.5 })));
      }
    }
    plot.replaceChildren(...parts);
    patch(legend, series.map(({ label, tone, of }) =>
      html("span", { class: `legend ${tone}` }, label, html("b", {}, shown ? format(of(shown)) : "–"))));
  }

  return { element: html("section", { class: "card chart" }, html("header", {}, html("h2", {}, title), legend), plot), draw };
}

/** @param {History} history */
export function charts(history) {
  const both = [
    chart("Rates", history, [
      { label: "In", tone: "accent", of: (sample) => sample.sent },
      { label: "Out", tone: "good", of: (sample) => sample.taken },
    ], rate),
    chart("Depth", history, [
      { label: "Messages", tone: "accent", of: (sample) => sample.depth },
      { label: "In flight", tone: "warn", of: (sample) => sample.inFlight },
    ], count),
  ];
  return {
    element: html("div", { class: "pair" }, ...both.map(({ element }) => element)),
    draw: () => both.forEach(({ draw }) => draw()),
  };
}
