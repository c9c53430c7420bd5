// The pieces that views are made of.

import { byId, h, render } from "../dom.js";
import { count } from "../format.js";

/** @import { Child, View } from "../dom.js" */
/** @import { Part } from "../session.js" */
/** @typedef {"good" | "warn" | "bad" | "watch" | "plain"} Tone */
/** @template T @typedef {[title: string, classes: string, cell: (row: T) => Child]} Column */

const MAX_ROWS = 200;

/** @param {string} id @param {string} title @param {Child} tools @param {...Child} content */
export function panel(id, title, tools, ...content) {
  return h(
    "section.panel",
    { id: `${id}-panel`, tabindex: -1, "aria-labelledby": `${id}-title` },
    h("header", {}, h("h2", { id: `${id}-title` }, title), tools),
    h("div.body", {}, ...content),
  );
}

/** @param {...Child} text */
export const quiet = (...text) => h("p.quiet", {}, ...text);

/** @param {Tone} tone @param {string} text */
export const chip = (tone, text) => h("span.chip", { class: tone }, text);

/** @param {string} view @param {string} text */
export const link = (view, text) => h("a", { href: `#${view}` }, text);

/** @param {string} text */
export const sentence = (text) => `${text.charAt(0).toUpperCase()}${text.slice(1)}.`;

/**
 * The content if there is an answer, or else why there is none.
 * @template T @param {Part<T>} part @param {(value: T) => Child} content
 */
export function answered({ value, failure }, content) {
  if (value === undefined) return [quiet(failure ? sentence(failure.message) : "Loading…")];
  return [failure && h("p.outdated", { key: "outdated" }, `Not current: ${failure.message}.`), content(value)].flat();
}

/**
 * @template T
 * @param {Column<T>[]} columns
 * @param {T[]} rows
 * @param {{ key: (row: T) => string | number, empty: string, total?: number }} options
 */
export function table(columns, rows, { key, empty, total = rows.length }) {
  if (rows.length === 0) return [quiet(empty)];
  const head = columns.map(([title, classes]) => h("th", { scope: "col", class: classes }, title));
  const body = rows.slice(0, MAX_ROWS).map((row) => {
    const cells = columns.map(([, classes, cell]) => h("td", { class: classes }, cell(row)));
    return h("tr", { key: key(row) }, cells);
  });
  return [
    h("table", {}, h("thead", {}, h("tr", {}, head)), h("tbody", {}, body)),
    total > body.length && quiet(`The first ${body.length} of ${count(total)}.`),
  ];
}

/** A bar of fractions of one. The figures stand beside it as text. @param {...[Tone, number]} shares */
export function bar(...shares) {
  const pieces = shares.map(([tone, share]) => {
    return h("span", { class: tone, style: { width: `${(Math.max(0, share || 0) * 100).toFixed(1)}%` } });
  });
  return h("span.bar", { "aria-hidden": "true" }, pieces);
}

/** @param {[string, Child][]} pairs */
export function facts(pairs) {
  const items = pairs.map(([name, value]) => h("div", { key: name }, h("dt", {}, name), h("dd", {}, value)));
  return h("dl.facts", {}, items);
}

/**
 * The focus starts on the harmless choice.
 * @param {string} question @param {View} detail @param {string} verb @param {() => void} act
 */
export function confirmFirst(question, detail, verb, act) {
  const dialog = /** @type {HTMLDialogElement} */ (byId("confirm"));
  const agree = () => {
    dialog.close();
    act();
  };
  const buttons = [
    h("button", { autofocus: true, onclick: () => dialog.close() }, "Cancel"),
    h("button.danger", { onclick: agree }, verb),
  ];
  render(dialog, h("h2", { id: "question" }, question), detail, h("footer", {}, buttons));
  dialog.showModal();
}
