// Views describe elements, and `render` changes the page to match. Strings only ever become text nodes, and an
// element that stays is kept, with its focus, selection and scroll position.

/** @typedef {string | number | boolean | null | undefined | Record<string, string> | EventListener} Value */
/** @typedef {Record<string, Value>} Attributes */
/** @typedef {{ tag: string, attributes: Attributes, children: (View | string)[] }} View */
/** @typedef {View | string | number | false | null | undefined} Leaf */
/** @typedef {Leaf | Leaf[]} Child */

const SVG_TAGS = new Set(["svg", "path"]);

/** @type {WeakMap<Node, View>} */
const shown = new WeakMap();

/**
 * An element with a `key` is never reused for another key, so a button under a finger keeps its meaning.
 * @param {string} selector A tag and its classes, as in `td.number`.
 * @param {Attributes} attributes
 * @param {...Child} children
 * @returns {View}
 */
export function h(selector, attributes = {}, ...children) {
  const [tag = "div", ...classes] = selector.split(".");
  const names = [...classes, attributes.class].filter(Boolean).join(" ");
  return { tag, attributes: { ...attributes, class: names || null }, children: flatten(children) };
}

/** @param {Element} root @param {...Child} children */
export function render(root, ...children) {
  const focused = document.activeElement;
  const region = focused?.closest("section");
  patchChildren(root, flatten(children));
  if (focused instanceof HTMLElement && focused !== document.activeElement) {
    const heir = [focused, region, root.querySelector("main")].find((element) => element?.isConnected);
    if (heir instanceof HTMLElement) heir.focus({ preventScroll: true });
  }
}

/** @param {string} id */
export function byId(id) {
  const found = document.getElementById(id);
  if (!found) throw new Error(`the page has no #${id}`);
  return found;
}

/** @param {Child[]} children */
function flatten(children) {
  return children.flat().flatMap((child) => {
    if (child === null || child === undefined || child === false) return [];
    return [typeof child === "number" ? String(child) : child];
  });
}

/** @param {View | string | undefined} view */
function identity(view) {
  return typeof view === "object" ? `${view.tag} ${view.attributes.key ?? view.attributes.id ?? ""}` : "";
}

/** @param {Element} parent @param {(View | string)[]} views */
function patchChildren(parent, views) {
  /** @type {Map<string, ChildNode[]>} */
  const spare = new Map();
  for (const node of parent.childNodes) {
    const name = identity(shown.get(node));
    if (!spare.get(name)?.push(node)) spare.set(name, [node]);
  }
  const pairs = views.map((view) => ({ view, node: spare.get(identity(view))?.shift() ?? create(view) }));
  for (const node of [...spare.values()].flat()) node.remove();
  let next = parent.firstChild;
  for (const { view, node } of pairs) {
    if (node === next) next = node.nextSibling;
    else parent.insertBefore(node, next);
    if (typeof view !== "string") patch(/** @type {HTMLElement} */ (node), view);
    else if (node.nodeValue !== view) node.nodeValue = view;
  }
}

/** @param {View | string} view @returns {ChildNode} */
function create(view) {
  if (typeof view === "string") return document.createTextNode(view);
  if (SVG_TAGS.has(view.tag)) return document.createElementNS("http://www.w3.org/2000/svg", view.tag);
  return document.createElement(view.tag);
}

/** @param {HTMLElement} element @param {View} view */
function patch(element, view) {
  const before = shown.get(element)?.attributes ?? {};
  for (const name of Object.keys({ ...before, ...view.attributes })) {
    const value = view.attributes[name];
    if (name === "key" || value === before[name]) continue;
    if (name.startsWith("on") || name === "selected") Reflect.set(element, name, value ?? null);
    else if (value === null || value === undefined || value === false) element.removeAttribute(name);
    // The content security policy forbids the style attribute, but not its object model.
    else if (typeof value === "object") Object.entries(value).forEach((pair) => element.style.setProperty(...pair));
    else element.setAttribute(name, value === true ? "" : String(value));
  }
  shown.set(element, view);
  patchChildren(element, view.children);
}
