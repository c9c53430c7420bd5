// The list of incidents, and one of them whole.

import { h } from "../dom.js";
import { bps, clock, duration, hexDump, moment, pps, words } from "../format.js";
import { chart } from "./chart.js";
import { actionCard } from "./rules.js";
import { answered, bar, chip, facts, link, panel, quiet, table } from "./widgets.js";

/** @import { Session } from "../session.js" */
/** @import { Defence, Incident, IncidentPacket, VectorLoad } from "../types" */
/** @import { Column } from "./widgets.js" */

/** The overview has room for this many open incidents in detail. */
const CARDS = 2;

/** @param {Session} session @param {boolean} whole */
export function incidentsPanel(session, whole) {
  /** @type {Column<Incident>[]} */
  const columns = [
    ["Victim", "name", (it) => [link(`incidents/${it.id}`, it.victim), h("small", {}, ` ${it.tenant}`)]],
    ["Vectors", "wide name", (it) => it.vectors.slice(0, whole ? 6 : 2).map(({ vector }) => vector).join(", ")],
    ["Peak", "number", (it) => bps(it.peak.bps)],
    whole
      ? ["State", "number", state]
      : ["Ended", "number", (it) => (it.ended_ms === null ? state(it) : h("small", {}, moment(it.ended_ms)))],
  ];
  /** @type {Column<Incident>[]} */
  const details = [
    ["Began (UTC)", "number", (it) => moment(it.started_ms)],
    ["Lasted", "number", lasted],
    ["Cause", "wide", (it) => it.cause],
  ];
  const content = answered(session.part("incidents"), ({ incidents }) => {
    const options = { key: (/** @type {Incident} */ it) => it.id, empty: "No incidents." };
    if (whole) return table([...columns, ...details], incidents, options);
    const open = incidents.filter(({ ended_ms }) => ended_ms === null).sort((a, b) => b.peak.bps - a.peak.bps);
    const carded = open.slice(0, CARDS);
    const others = incidents.filter((it) => !carded.includes(it));
    return [...carded.map(card), ...(others.length > 0 || carded.length === 0 ? table(columns, others, options) : [])];
  });
  return panel("incidents", "Incidents", null, content);
}

/** @param {Session} session */
export function incidentPanels(session) {
  const part = session.part("incident");
  const title = `Incident ${session.choice.incident}`;
  const first = panel("incident", title, link("incidents", "All incidents"), answered(part, summary));
  const incident = part.value;
  if (!incident) return [first];
  return [
    first,
    panel("course", "Course", h("span.hint", {}, "All traffic to the victim, before drops"), course(incident)),
    panel("response", "Response", null, response(session, incident)),
    panel("sample", "Packet sample", null, sample(session, incident)),
  ];
}

/** @param {Incident} incident */
function card(incident) {
  const { id, victim, tenant, peak, vectors, actions, defences } = incident;
  const shares = vectors.slice(0, 4).flatMap(({ vector, peak: own }) => {
    return [h("span", {}, vector), bar(["bad", own.bps / peak.bps]), h("span.number", {}, bps(own.bps))];
  });
  const enforced = actions.filter((action) => action.state === "enforced").slice(0, 3);
  const figures = h("small", {}, `${tenant} · peak ${bps(peak.bps)}, ${pps(peak.pps)} · ${lasted(incident)}`);
  return h(
    "article.card.open",
    { key: id },
    h("header", {}, link(`incidents/${id}`, victim), figures),
    h("div.vectors", {}, shares),
    enforced.map(({ rules }) => h("div.step", {}, chip("good", "in force"), h("code", {}, rules.at(-1)))),
    defences.slice(0, 2).map((it) => h("div.step", {}, chip("watch", "defence"), h("span", {}, against(it)))),
  );
}

/** @param {Defence} defence */
function against({ defence, vector }) {
  return `${words(defence)} against ${vector}`;
}

/** @param {Incident} incident */
function state({ ended_ms, merged_into }) {
  if (merged_into !== null) return link(`incidents/${merged_into}`, `merged into ${merged_into}`);
  return ended_ms === null ? chip("bad", "open") : chip("plain", "ended");
}

/** @param {Incident} incident */
function lasted({ started_ms, ended_ms }) {
  return duration((ended_ms ?? Date.now()) - started_ms);
}

/** @param {Incident} incident */
function summary(incident) {
  const { peak, rate, vectors } = incident;
  const most = Math.max(1, ...vectors.map((it) => it.peak.bps));
  /** @type {Column<VectorLoad>[]} */
  const columns = [
    ["Vector", "name", (it) => it.vector],
    ["Share", "wide", (it) => bar(["bad", it.peak.bps / most])],
    ["Peak bits", "number", (it) => bps(it.peak.bps)],
    ["Peak packets", "number", (it) => pps(it.peak.pps)],
  ];
  return [
    h("p.headline", {}, incident.victim, " ", state(incident)),
    h("p.prose", {}, incident.cause),
    facts([
      ["Tenant", incident.tenant],
      ["Began (UTC)", moment(incident.started_ms)],
      ["Lasted", lasted(incident)],
      ["Peak", `${bps(peak.bps)}, ${pps(peak.pps)}`],
      ["Now", incident.ended_ms === null ? `${bps(rate.bps)}, ${pps(rate.pps)}` : "–"],
    ]),
    ...table(columns, vectors, { key: (it) => it.vector, empty: "No vector stands out." }),
  ];
}

/** @param {Incident} incident */
function course({ course: readings }) {
  const [first, last] = [readings[0], readings.at(-1)];
  if (!first || !last || first === last) return quiet("Too few readings to draw.");
  const instants = readings.map(({ time_ms }) => ({ time: time_ms, joined: true }));
  /** @param {"bps" | "pps"} field @param {string} unit @param {string} label @param {number} steps */
  const plot = (field, unit, label, steps) => {
    const series = [{ colour: "bad", values: readings.map((reading) => reading[field]) }];
    return chart({ label, unit, span: [first.time_ms, last.time_ms], instants, series, steps });
  };
  return h("div.plots", {}, plot("bps", "bit/s", "Bits a second", 4), plot("pps", "pps", "Packets a second", 2));
}

/** @param {Session} session @param {Incident} incident */
function response(session, incident) {
  const { actions, defences, problem, undo } = incident;
  const named = defences.map((defence) => {
    const title = h("header", {}, chip("watch", "defence"), h("b", {}, against(defence)));
    return h("article.card", {}, title, h("p", {}, defence.explanation));
  });
  return [
    problem !== null && h("p.outdated", {}, problem),
    ...actions.map((action) => actionCard(session, incident, action, true)),
    ...named,
    actions.length + defences.length === 0 && quiet("No rule or defence has been proposed."),
    undo !== null && h("div.card", { id: "undo" }, h("h3", {}, "To undo"), h("pre.command", {}, undo)),
  ];
}

/** @param {Session} session @param {Incident} incident */
function sample(session, incident) {
  const items = incident.sample.map((packet) => {
    const key = `${packet.time_us} ${packet.summary}`;
    const open = key === session.choice.packet;
    const onclick = () => session.choose({ packet: open ? "" : key });
    const line = [h("small", {}, clock(packet.time_us / 1000)), h("code", {}, packet.summary), outcome(packet)];
    return h(
      "li",
      { key },
      h("button", { "aria-expanded": String(open), onclick }, line),
      open && h("pre.dump", { tabindex: 0 }, hexDump(packet.packet)),
    );
  });
  return items.length > 0 ? h("ul.packets", {}, items) : quiet("No packets were kept.");
}

/** @param {IncidentPacket} packet */
function outcome({ outcome: name, reason }) {
  const tone = name === "forwarded" ? "good" : name === "dropped" ? "bad" : "watch";
  return chip(tone, words(reason ? `${name}: ${reason}` : name));
}
