// Numbers and times as people read them.

const whole = new Intl.NumberFormat("en", { maximumFractionDigits: 0 });
const short = new Intl.NumberFormat("en", { notation: "compact", maximumFractionDigits: 1 });
const calendar = new Intl.DateTimeFormat(undefined, { dateStyle: "medium", timeStyle: "medium" });
const clock = new Intl.DateTimeFormat(undefined, { hour: "2-digit", minute: "2-digit", second: "2-digit", fractionalSecondDigits: 3, hour12: false });

/** @param {number} value */
export const count = (value) => whole.format(value);

/** @param {number} value */
export const compact = (value) => short.format(value);

/** @param {number} value messages per second */
export const rate = (value) => `${value < 10 ? compact(value) : count(value)}/s`;

/**
 * @param {number} value
 * @param {string} noun
 */
export const counted = (value, noun) => `${count(value)} ${noun}${value === 1 ? "" : "s"}`;

/** @param {number} value */
export function bytes(value) {
  const power = Math.min(4, Math.floor(Math.log2(Math.max(value, 1)) / 10));
  return `${Number((value / 1024 ** power).toFixed(1))} ${["B", "KiB", "MiB", "GiB", "TiB"][power]}`;
}

/** @param {number} millis */
export function duration(millis) {
  const seconds = Math.floor(Math.max(millis, 0) / 1000);
  if (millis > 0 && seconds === 0) return `${millis} ms`;
  if (seconds < 60) return `${seconds} s`;
  if (seconds < 3600) return `${Math.floor(seconds / 60)} min`;
  if (seconds < 86400) return `${Math.floor(seconds / 3600)} h ${Math.floor((seconds % 3600) / 60)} min`;
  return `${Math.floor(seconds / 86400)} d ${Math.floor((seconds % 86400) / 3600)} h`;
}

/** @type {[unit: string, millis: number][]} */
const UNITS = [["d", 86_400_000], ["h", 3_600_000], ["min", 60_000], ["s", 1000], ["ms", 1]];

/** @param {number} millis a setting, so that nothing may be rounded away */
export function exactDuration(millis) {
  const parts = UNITS.map(([unit, size], index) => [Math.floor((millis % (UNITS[index - 1]?.[1] ?? Infinity)) / size), unit]);
  return parts.filter(([amount]) => amount).map((part) => part.join(" ")).join(" ") || "0 s";
}

/** @param {number} millis since the epoch */
export const timeOfDay = (millis) => clock.format(millis);

/** @param {number} millis since the epoch; a client may send any number, and 0 stands for none */
export function instant(millis) {
  if (millis === 0) return "";
  return Number.isNaN(new Date(millis).getTime()) ? `${millis}` : calendar.format(millis);
}
