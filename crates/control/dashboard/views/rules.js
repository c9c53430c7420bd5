// Rules in force, and those that wait for approval.

import { h } from "../dom.js";
import { count, duration, moment, percent, plural } from "../format.js";
import { answered, bar, chip, confirmFirst, link, panel, table, quiet } from "./widgets.js";

/** @import { Session } from "../session.js" */
/** @import { Action, AddedRule, FileRule, Incident, Part } from "../types" */
/** @import { Column, Tone } from "./widgets.js" */

/** @param {Session} session @param {boolean} whole */
export function suggestedPanel(session, whole) {
  const part = session.part("incidents");
  const cards = (part.value?.incidents ?? []).flatMap((incident) => {
    const waiting = incident.actions.filter(({ state }) => state === "suggested" && incident.ended_ms === null);
    return waiting.map((action) => actionCard(session, incident, action, whole));
  });
  const hint = session.scope.read_only && h("span.hint", {}, "Approval needs the tenant's writing token");
  const tools = cards.length > 0 && [chip("warn", String(cards.length)), hint];
  const content = answered(part, () => (cards.length > 0 ? cards : quiet("No rule waits for approval.")));
  return panel("suggested", "Suggested rules", tools, content);
}

/** @param {Session} session @param {Incident} incident @param {Action} action @param {boolean} explained */
export function actionCard(session, { id, victim, problem }, action, explained) {
  const { number, state, rules } = action;
  const approve = () => {
    const done = `Approved: ${rules.at(-1)}`;
    void session.change("POST", `v1/incidents/${id}/approve`, done, { actions: [number] });
  };
  const mayApprove = state === "suggested" && !session.scope.read_only;
  const inIncident = session.choice.incident !== "";
  const tone = state === "enforced" ? "good" : state === "suggested" ? "warn" : "plain";
  const matched = action.ids.length > 0 ? ` · ${plural(action.packets, "hit")}` : "";
  return h(
    "article.card",
    { key: `${id} ${number} ${rules.join()}` },
    inIncident && h("header", {}, chip(tone, state), h("small", {}, `since ${moment(action.since_ms)}${matched}`)),
    h("pre.rule", {}, rules.join("\n")),
    explained && h("p", {}, action.explanation),
    !inIncident && problem !== null && h("p.outdated", {}, problem),
    h(
      "footer",
      {},
      effect("of the attack", "good", action.attack),
      effect("of normal traffic", "bad", action.normal),
      !inIncident && h("a", { href: `#incidents/${id}`, title: victim }, `Incident ${id}`),
      mayApprove && h("button.primary", { "aria-label": `Approve ${rules.at(-1)}`, onclick: approve }, "Approve"),
    ),
  );
}

/** @param {string} name @param {Tone} tone @param {Part} part */
function effect(name, tone, { packets, bytes }) {
  return h(
    "div.effect",
    {},
    h("span", {}, h("b", {}, percent(packets)), ` ${name}`),
    bar([tone, packets]),
    h("small", {}, `estimated; ${percent(bytes)} by bytes`),
  );
}

/** @param {Session} session */
export function busiestRulesPanel(session) {
  const fileRules = session.part("fileRules").value?.rules ?? [];
  const content = answered(session.part("rules"), ({ rules }) => {
    const rows = [
      ...rules.map((it) => ({ ...it, key: `added ${it.id}` })),
      ...fileRules.map((it) => ({ ...it, key: `line ${it.line} ${it.tenant}` })),
    ].sort((a, b) => b.packets - a.packets);
    /** @type {Column<typeof rows[number]>[]} */
    const columns = [
      ["Rule", "code", (it) => it.rule],
      ["Hits", "number", (it) => count(it.packets)],
    ];
    return table(columns, rows.slice(0, 25), { key: (it) => it.key, empty: "No rules." });
  });
  return panel("busiest", "Busiest rules", link("rules", "All rules"), content);
}

/** @param {Session} session */
export function addedPanel(session) {
  /** @type {Column<AddedRule>[]} */
  const columns = [
    ["No.", "narrow", (it) => it.id],
    ["Tenant", "wide name", (it) => it.tenant ?? h("small", {}, "all tenants")],
    ["Rule", "code", (it) => [it.rule, remark(it)]],
    ["Expires in", "number wide", (it) => (it.expires_in_ms === null ? "–" : duration(it.expires_in_ms))],
    ["Hits", "number", (it) => count(it.packets)],
  ];
  if (!session.scope.read_only) columns.push(["Change", "number", (it) => removeButton(session, it)]);
  const content = answered(session.part("rules"), ({ rules, total }) =>
    table(columns, rules, { key: (it) => it.id, empty: "No rules have been added.", total }),
  );
  return panel("added", "Added rules", h("span.hint", {}, "Hits since the daemon started"), content);
}

/** @param {AddedRule} added */
function remark({ last, left_out }) {
  return (last || left_out) && h("small", {}, left_out ? " (not in force)" : " (after the file)");
}

/** @param {Session} session @param {AddedRule} added */
function removeButton(session, { id, rule, tenant }) {
  const remove = () => void session.change("DELETE", `v1/rules/${id}`, `Removed rule ${id}.`);
  const onclick = () => confirmFirst(`Remove rule ${id}?`, h("pre.rule", {}, rule), "Remove", remove);
  return tenant !== null && h("button", { "aria-label": `Remove rule ${id}`, onclick }, "Remove");
}

/** @param {Session} session */
export function fileRulesPanel(session) {
  /** @type {Column<FileRule>[]} */
  const columns = [
    ["Line", "narrow", (it) => it.line],
    ["Tenant", "name", (it) => it.tenant],
    ["Rule", "code", (it) => it.rule],
    ["Hits", "number", (it) => count(it.packets)],
  ];
  const { search } = session.choice;
  const content = answered(session.part("fileRules"), ({ rules, total }) => {
    const found = rules.filter(({ rule }) => rule.includes(search));
    const empty = search ? "No rule holds that text." : "No rules in files.";
    const key = (/** @type {FileRule} */ it) => `${it.line} ${it.tenant}`;
    return table(columns, found, { key, empty, total: search ? found.length : total });
  });
  /** @param {Event} event */
  const oninput = ({ target }) => session.choose({ search: /** @type {HTMLInputElement} */ (target).value });
  const labels = { "aria-label": "Search the rules", placeholder: "Search" };
  const box = h("input", { type: "search", ...labels, value: search, oninput });
  return panel("file-rules", "Rules in files", box, content);
}
