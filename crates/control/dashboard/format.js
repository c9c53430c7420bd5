// Numbers and times, as people read them. Times are in UTC, like the daemon's log.

const PREFIXES = ["", "k", "M", "G", "T", "P", "E"];

/** Three digits, and their SI prefix. @param {number} value @returns {[string, string]} */
export function scaled(value) {
  let step = 0;
  for (; value >= 999.5 && step < PREFIXES.length - 1; step++) value /= 1000;
  const digits = step === 0 ? String(Math.round(value)) : value.toPrecision(3);
  return [digits, PREFIXES[step] ?? ""];
}

/** @param {number} value */
export const bps = (value) => `${scaled(value).join("\u00a0")}bit/s`;

/** @param {number} value */
export const pps = (value) => `${scaled(value).join("\u00a0")}pps`;

/** @param {number} value */
export const count = (value) => (value < 1e6 ? value.toLocaleString("en") : scaled(value).join("\u00a0"));

/** Only none reads as 0%, and only all as 100%. @param {number} fraction */
export function percent(fraction) {
  if (fraction > 0 && fraction < 0.0001) return "<0.01%";
  if (fraction > 0.999 && fraction < 1) return ">99.9%";
  return `${Number((fraction * 100).toFixed(fraction < 0.01 ? 2 : 1))}%`;
}

/** @param {number} ms */
export function duration(ms) {
  const seconds = Math.max(0, Math.floor(ms / 1000));
  const [minutes, hours] = [Math.floor(seconds / 60), Math.floor(seconds / 3600)];
  if (hours >= 48) return `${Math.floor(hours / 24)}\u00a0d ${hours % 24}\u00a0h`;
  if (hours > 0) return `${hours}\u00a0h ${minutes % 60}\u00a0min`;
  return minutes > 0 ? `${minutes}\u00a0min ${seconds % 60}\u00a0s` : `${seconds}\u00a0s`;
}

/** @param {number} ms */
export const clock = (ms) => new Date(ms).toISOString().slice(11, 19);

/** With the date, unless it is today's. @param {number} ms */
export function moment(ms) {
  const day = new Date(ms).toISOString().slice(0, 10);
  return new Date().toISOString().startsWith(day) ? clock(ms) : `${day} ${clock(ms).slice(0, 5)}`;
}

/** @param {number} number @param {string} noun */
export const plural = (number, noun) => `${count(number)} ${noun}${number === 1 ? "" : "s"}`;

/** @param {string} name */
export const words = (name) => name.replaceAll("_", " ");

/** @param {string} base64 */
export function hexDump(base64) {
  const bytes = Array.from(atob(base64), (character) => character.charCodeAt(0));
  const lines = [];
  for (let offset = 0; offset < bytes.length; offset += 16) {
    const row = bytes.slice(offset, offset + 16);
    const hex = row.map((byte) => byte.toString(16).padStart(2, "0")).join(" ");
    const text = row.map((byte) => (byte >= 32 && byte < 127 ? String.fromCharCode(byte) : ".")).join("");
    lines.push(`${offset.toString(16).padStart(4, "0")}  ${hex.padEnd(47)}  ${text}`);
  }
  return lines.join("\n");
}
