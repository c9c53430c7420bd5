// The one line that is read from across the room, and the totals beside it.

import { h } from "../dom.js";
import { clock, duration, moment, percent, plural, pps, scaled } from "../format.js";
import { incoming, total } from "../traffic.js";
import { sentence } from "./widgets.js";

/** @import { Session } from "../session.js" */
/** @import { Incident, Load } from "../types" */
/** @import { Tone } from "./widgets.js" */
/** @typedef {{ tone: Tone | "stale", title: string, lines: string[], spoken?: string }} Situation */

/**
 * It claims calm only if something is looking for attacks. `spoken` has no figures, so it is said once.
 * @param {Session} session @returns {Situation}
 */
export function situation(session) {
  const stale = session.staleness;
  if (stale) {
    const title = stale.down ? "Daemon unreachable" : "Data is stale";
    const age = `These figures are from ${clock(stale.since)} UTC, ${duration(Date.now() - stale.since)} ago.`;
    return { tone: "stale", title, lines: [sentence(stale.cause), age], spoken: title };
  }
  const { value, failure } = session.part("incidents");
  const open = value?.incidents.filter(({ ended_ms }) => ended_ms === null) ?? [];
  const [worst] = open.sort((a, b) => b.peak.bps - a.peak.bps);
  if (worst) return attack(worst, open);

  const known = session.part("tenants").value?.tenants;
  const tenants = known?.filter(({ name }) => [name, ""].includes(session.choice.tenant));
  if (!tenants || !(value || failure)) return { tone: "plain", title: "Connecting", lines: [] };
  const [engaged, watched] = [tenants.filter((it) => it.engaged), tenants.filter((it) => it.detection !== "off")];
  const problems = session.part("status").value?.problems ?? [];
  if (engaged.length > 0) {
    const [title, names] = ["Admission engaged", `For ${engaged.map(({ name }) => name).join(", ")}`];
    return { tone: "warn", title, lines: [names, ...problems.slice(0, 1)], spoken: title };
  }
  if (problems.length > 0) {
    const title = plural(problems.length, "problem");
    return { tone: "warn", title, lines: problems.slice(0, 2), spoken: `The daemon has ${title}` };
  }
  if (failure || watched.length === 0) {
    return { tone: "plain", title: "No detection", lines: [sentence(failure?.message ?? "detection is off")] };
  }
  const last = Math.max(0, ...(value?.incidents ?? []).map(({ ended_ms }) => ended_ms ?? 0));
  const lines = [`Watching ${watched.length} of ${plural(tenants.length, "tenant")}`];
  return { tone: "good", title: "No attack", lines: last ? [...lines, `The last ended at ${moment(last)}`] : lines };
}

/** @param {Incident} worst @param {Incident[]} open @returns {Situation} */
function attack(worst, open) {
  const actions = open.flatMap((incident) => incident.actions);
  const [enforced, suggested] = ["enforced", "suggested"].map((wanted) => {
    return actions.filter(({ state }) => state === wanted).length;
  });
  const vectors = worst.vectors.slice(0, 3).map(({ vector }) => vector).join(" + ");
  const second = [
    duration(Date.now() - worst.started_ms),
    enforced ? `${plural(enforced, "rule")} in force` : "no rule in force",
    suggested && `${suggested} to approve`,
    open.length > 1 && plural(open.length - 1, "more incident"),
  ];
  return {
    tone: "bad",
    title: "Under attack",
    lines: [[worst.tenant, worst.victim, vectors].filter(Boolean).join(" · "), second.filter(Boolean).join(" · ")],
    spoken: `Under attack: ${[...new Set(open.map(({ tenant }) => tenant))].sort().join(", ")}`,
  };
}

/** @param {Session} session */
export function banner(session) {
  const { tone, title, lines } = situation(session);
  const mix = session.traffic.latest(session.choice.tenant);
  const [all, pardoned] = [incoming(mix), total(mix, "would_drop")];
  /** @param {string} name @param {Tone} colour @param {Load} load */
  const figure = (name, colour, load) => {
    const [digits, prefix] = scaled(load.bps);
    const share = load !== all && all.bps > 0 ? ` · ${percent(load.bps / all.bps)}` : "";
    return h(
      "div.figure",
      { key: name, class: load.pps > 0 ? colour : "idle" },
      h("dt", {}, name),
      h("dd", {}, mix ? [h("b", {}, digits), ` ${prefix}bit/s`] : h("b", {}, "–")),
      h("dd.under", {}, mix ? pps(load.pps) + share : "measuring"),
    );
  };
  const monitored = session.part("tenants").value?.tenants.some(({ monitor }) => monitor);
  return h(
    "div.banner",
    { id: "banner", class: tone },
    h("div.situation", {}, h("h1", {}, title), h("div", {}, lines.map((line) => h("p", {}, line)))),
    h(
      "dl.figures",
      {},
      figure("Incoming", "plain", all),
      figure("Forwarded", "good", total(mix, "forwarded")),
      figure("Dropped", "bad", total(mix, "dropped")),
      (monitored || pardoned.pps > 0) && figure("Would drop", "watch", pardoned),
    ),
  );
}
