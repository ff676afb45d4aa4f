// Every element is made here. Strings become text nodes, so nothing from the cluster is ever read as markup.

/** @import { State } from "./model.js" */
/** @typedef {Node | string | false | undefined} Child */
/** @typedef {Record<string, string | number | boolean | undefined>} Attributes */

/**
 * @template {Element} T
 * @param {T} element
 * @param {Attributes} attributes
 * @param {Child[]} children
 * @returns {T}
 */
function fill(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (value !== undefined) element.setAttribute(name, String(value));
  }
  element.append(...children.filter((child) => child !== false && child !== undefined));
  return element;
}

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {Attributes} attributes
 * @param {Child[]} children
 * @returns {HTMLElementTagNameMap[Tag]}
 */
export function html(tag, attributes = {}, ...children) {
  return fill(document.createElement(tag), attributes, children);
}

/** @type {(tag: string, attributes?: Attributes, ...children: Child[]) => SVGElement} */
export const svg = (tag, attributes = {}, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

/** @type {(id: string) => HTMLElement} */
export const byId = (id) => /** @type {HTMLElement} */ (document.getElementById(id));

/** Shapes differ too, for those to whom the colours do not. */
export const MARKS = { healthy: "●", waiting: "◐", failing: "▲" };

/** @type {(state: State) => HTMLElement} */
export const mark = (state) => html("span", { class: `mark ${state}`, role: "img", "aria-label": state }, MARKS[state]);

/** @type {(text: string) => HTMLElement} */
export const faint = (text) => html("span", { class: "faint" }, text);

/** @type {(pairs: [Child, Child][]) => HTMLElement} */
export const terms = (pairs) =>
  html("dl", {}, ...pairs.flatMap(([term, text]) => [html("dt", {}, term), html("dd", {}, text)]));

/**
 * Leaves equal content alone, and with it the reader's focus, selection and scrolling.
 * @type {(parent: Element, content: Element) => void}
 */
export function show(parent, content) {
  if (content.isEqualNode(parent.firstChild)) return;
  const link = parent.contains(document.activeElement) && document.activeElement?.getAttribute("href");
  parent.replaceChildren(content);
  if (link) [...content.querySelectorAll("a")].find((own) => own.getAttribute("href") === link)?.focus();
}
