// Turns readings of the counters into rates, and keeps the last minutes of them.

/** @import { Counter, Load } from "./types" */
/** @typedef {Map<string, Load>} Mix By `forwarded`, `dropped REASON` and `would_drop REASON`. */
/** @typedef {{ time: number, joined: boolean, all: Mix, tenants: Map<string, Mix>, whole: boolean }} Point */

export const KEPT_MS = 300_000;
/** An average over a longer time would hide a burst, so the chart has a gap instead. */
const MAX_STEP_MS = 10_000;
/** Old points keep only this many of the busiest tenants, and the chosen one. */
const KEPT_TENANTS = 50;

export class Traffic {
  /** @type {Point[]} */
  points = [];
  /** @type {{ at: number, counters: Map<string, Counter> } | null} */
  #before = null;
  #joined = false;

  /** @param {Counter[]} counters @param {number} at When they were read. @param {string} chosen */
  add(counters, at, chosen) {
    const before = this.#before;
    const now = { at, counters: new Map(counters.map((it) => [`${kind(it)} ${it.tenant}`, it])) };
    this.#before = now;
    const fell = [...now.counters].some(([key, it]) => it.packets < (before?.counters.get(key)?.packets ?? 0));
    if (!before || fell || now.at - before.at > MAX_STEP_MS) {
      this.#joined = false;
      return;
    }
    const seconds = (now.at - before.at) / 1000;
    /** @type {Point} */
    const point = { time: Date.now(), joined: this.#joined, all: new Map(), tenants: new Map(), whole: true };
    for (const [key, counter] of now.counters) {
      const { bytes, packets } = before.counters.get(key) ?? { bytes: 0, packets: 0 };
      if (counter.packets === packets) continue;
      const load = { bps: ((counter.bytes - bytes) * 8) / seconds, pps: (counter.packets - packets) / seconds };
      point.tenants.set(counter.tenant, (point.tenants.get(counter.tenant) ?? new Map()).set(kind(counter), load));
      point.all.set(kind(counter), plus(load, point.all.get(kind(counter))));
    }
    const last = this.points.at(-1);
    if (last) thin(last, chosen);
    this.points = [...this.points.filter(({ time }) => time > point.time - KEPT_MS), point];
    this.#joined = true;
  }

  /** The next reading may be another run's, whose counters have already overtaken these. */
  interrupt() {
    this.#before = null;
  }

  /** @param {string} tenant Empty for all. */
  latest(tenant) {
    const point = this.points.at(-1);
    return point && mixOf(point, tenant);
  }

  /** @param {string} tenant Empty for all. */
  course(tenant) {
    let known = false;
    return this.points.flatMap((point) => {
      const [mix, joined] = [mixOf(point, tenant), point.joined && known];
      known = Boolean(mix);
      return mix ? [{ time: point.time, joined, mix }] : [];
    });
  }
}

/** @param {Mix | undefined} mix @param {...string} kinds Outcomes, each with or without a reason. */
export function total(mix, ...kinds) {
  let sum = { bps: 0, pps: 0 };
  for (const [key, load] of mix ?? []) {
    if (kinds.some((wanted) => key === wanted || key.startsWith(`${wanted} `))) sum = plus(sum, load);
  }
  return sum;
}

/** `forwarded` already includes `would_drop`. @param {Mix | undefined} mix */
export const incoming = (mix) => total(mix, "forwarded", "dropped");

/** @param {Counter} counter */
function kind({ outcome, reason }) {
  return reason ? `${outcome} ${reason}` : outcome;
}

/** @param {Load} one @param {Load} [other] */
function plus(one, other) {
  return { bps: one.bps + (other?.bps ?? 0), pps: one.pps + (other?.pps ?? 0) };
}

/** @param {Point} point @param {string} tenant @returns {Mix | undefined} */
function mixOf(point, tenant) {
  return tenant ? (point.tenants.get(tenant) ?? (point.whole ? new Map() : undefined)) : point.all;
}

/** @param {Point} point @param {string} chosen */
function thin(point, chosen) {
  if (point.tenants.size <= KEPT_TENANTS) return;
  const busiest = [...point.tenants].sort(([, a], [, b]) => incoming(b).bps - incoming(a).bps);
  const own = mixOf(point, chosen);
  point.tenants = new Map(busiest.slice(0, KEPT_TENANTS));
  if (chosen && own) point.tenants.set(chosen, own);
  point.whole = false;
}
