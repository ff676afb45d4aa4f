// The tree of objects by namespace. Only the rows in view exist as elements.

import { faint, html, mark } from "./dom.js";
import { compare, worstFirst } from "./model.js";
import { fetchWhy, repeat } from "./server.js";
import { rootCause } from "./why.js";

/** @import { Card, Model } from "./model.js" */
/** @typedef {{heading: string, card?: undefined} | {card: Card, level: number, isOpen?: boolean}} Row */

const ROW_HEIGHT = 46;
const CAUSE_LIFETIME = 5000;
const LAST_KINDS = ["Pod", "Service", "PersistentVolumeClaim"];

/** @type {(a: Card, b: Card) => number} */
const inOrder = (a, b) =>
  Number(!a.namespace) - Number(!b.namespace) ||
  compare(a.namespace, b.namespace) ||
  LAST_KINDS.indexOf(a.kind) - LAST_KINDS.indexOf(b.kind) ||
  compare(a.name, b.name);

export class List {
  /** @type {HTMLElement} */
  #element;
  /** @type {Model} */
  #model;
  #canvas = html("div", { role: "none" });
  /** @type {Row[]} */
  #rows = [];
  /** @type {Set<string>} */
  #open = new Set();
  /** @type {Map<string, {text: string, time: number}>} */
  #causes = new Map();
  #chosen = "";
  /** @type {string[]} */
  #words = [];
  #onlyUnhealthy = false;

  /**
   * @param {HTMLElement} element
   * @param {Model} model
   * @param {(id: string) => void} choose
   */
  constructor(element, model, choose) {
    [this.#element, this.#model] = [element, model];
    element.append(this.#canvas);
    element.onscroll = () => this.#draw();
    new ResizeObserver(() => this.#draw()).observe(element);
    // Not a click, which is lost when a row is drawn anew between press and release.
    element.onmousedown = (event) => {
      const target = /** @type {Element} */ (event.target);
      const id = target.closest("[role=treeitem]")?.id;
      if (id && target.matches(".twist")) this.#setOpen(id, !this.#open.has(id));
      else if (id) choose(id);
    };
    element.onkeydown = (event) => this.#press(event, choose);
    repeat(300, () => this.#askForCauses());
  }

  /** @type {(text: string, onlyUnhealthy: boolean) => void} */
  filter(text, onlyUnhealthy) {
    [this.#words, this.#onlyUnhealthy] = [text.toLowerCase().split(/\s+/).filter(Boolean), onlyUnhealthy];
    this.#element.scrollTop = 0;
    this.refresh();
  }

  /** @param {string} id */
  highlight(id) {
    this.#chosen = id;
    const top = this.#rows.findIndex((row) => row.card?.id === id) * ROW_HEIGHT;
    const { scrollTop, clientHeight } = this.#element;
    if (top >= 0)
      this.#element.scrollTop = Math.max(top + ROW_HEIGHT - clientHeight, Math.min(scrollTop, top - ROW_HEIGHT));
    this.#draw();
  }

  refresh() {
    const model = this.#model;
    const tops = [...model.cards.values()].filter(
      (card) => card.kind !== "EndpointSlice" && !model.ownersOf(card).length,
    );
    const groups = Map.groupBy(tops.sort(inOrder), (card) => card.namespace);
    this.#rows = [...groups].flatMap(([namespace, cards]) => {
      const rows = cards.flatMap((card) => this.#rowsOf(card));
      return rows.length ? [{ heading: namespace || "Nodes" }, ...rows] : [];
    });
    if (!this.#rows.length) this.#rows = [{ heading: tops.length ? "Nothing matches" : "Nothing here yet" }];
    this.#canvas.style.height = `${this.#rows.length * ROW_HEIGHT}px`;
    this.#draw();
  }

  /** @type {(card: Card) => boolean} */
  #matches = (card) =>
    this.#words.every((word) => `${card.namespace}/${card.kind}/${card.name}`.toLowerCase().includes(word)) &&
    (!this.#onlyUnhealthy || this.#model.healthOf(card).state !== "healthy");

  /**
   * A workload that the filter would hide stays, open, for the sake of a pod that matches.
   * @type {(card: Card) => Row[]}
   */
  #rowsOf(card) {
    const pods =
      card.namespace && !LAST_KINDS.includes(card.kind) ? this.#model.podsOf(card).filter(this.#matches) : [];
    const matches = this.#matches(card);
    if (!pods.length) return matches ? [{ card, level: 1 }] : [];
    const isOpen = !matches || this.#open.has(card.id);
    return [
      { card, level: 1, isOpen },
      ...(isOpen ? pods.sort(worstFirst) : []).map((pod) => ({ card: pod, level: 2 })),
    ];
  }

  /** @type {(id: string, isOpen: boolean) => void} */
  #setOpen(id, isOpen) {
    this.#open[isOpen ? "add" : "delete"](id);
    this.refresh();
  }

  /** @type {(event: KeyboardEvent, choose: (id: string) => void) => void} */
  #press(event, choose) {
    if (event.ctrlKey || event.metaKey || event.altKey) return;
    const rows = this.#rows.filter((row) => row.card !== undefined);
    const at = rows.findIndex((row) => row.card.id === this.#chosen);
    const page = Math.floor(this.#element.clientHeight / ROW_HEIGHT);
    /** @type {Record<string, number | undefined>} */
    const steps = {
      ArrowDown: 1,
      j: 1,
      ArrowUp: -1,
      k: -1,
      PageDown: page,
      PageUp: -page,
      End: Infinity,
      Home: -Infinity,
    };
    const step = steps[event.key];
    if (step && rows.length) choose(rows[Math.max(0, Math.min(at + step, rows.length - 1))].card.id);
    else if (event.key === "ArrowLeft" && rows[at]?.level === 2)
      choose(rows[rows.findLastIndex((row, index) => index < at && row.level === 1)].card.id);
    else if (event.key === "ArrowLeft" || event.key === "ArrowRight")
      this.#setOpen(this.#chosen, event.key === "ArrowRight");
    else return;
    event.preventDefault();
  }

  /** @returns {[first: number, rows: Row[]]} */
  #inView() {
    const first = Math.floor(this.#element.scrollTop / ROW_HEIGHT);
    return [first, this.#rows.slice(first, first + Math.ceil(this.#element.clientHeight / ROW_HEIGHT) + 1)];
  }

  async #askForCauses() {
    const ids = this.#inView()[1].flatMap(({ card }) =>
      card && this.#model.healthOf(card).state !== "healthy" ? [card.id] : [],
    );
    for (const id of this.#causes.keys()) if (!ids.includes(id)) this.#causes.delete(id);
    for (const id of ids.filter((id) => Date.now() - (this.#causes.get(id)?.time ?? 0) > CAUSE_LIFETIME)) {
      // One at a time, to leave the browser's few connections to what the reader has chosen.
      this.#causes.set(id, { text: await fetchWhy(id).then(rootCause, () => ""), time: Date.now() });
      this.#draw();
    }
  }

  #draw() {
    const [first, rows] = this.#inView();
    const elements = rows.map((row, index) => {
      const element = row.card ? this.#drawRow(row) : html("div", { class: "row heading", role: "none" }, row.heading);
      Object.assign(element.style, { top: `${(first + index) * ROW_HEIGHT}px`, height: `${ROW_HEIGHT}px` });
      return element;
    });
    this.#canvas.replaceChildren(...elements);
    this.#element.setAttribute("aria-activedescendant", this.#chosen);
  }

  /** @type {(row: Row & {card: Card}) => HTMLElement} */
  #drawRow({ card, level, isOpen }) {
    const { state, summary } = this.#model.healthOf(card);
    const note = (state !== "healthy" && this.#causes.get(card.id)?.text) || summary;
    const roles = {
      role: "treeitem",
      "aria-level": level,
      "aria-expanded": isOpen,
      "aria-selected": card.id === this.#chosen,
    };
    return html(
      "div",
      { id: card.id, class: `row ${state}`, ...roles },
      html("div", {}, mark(state), card.name, faint(` ${card.kind}`)),
      html("div", { class: "note faint", title: note }, note),
      isOpen !== undefined && html("span", { class: "twist", "aria-hidden": true }, isOpen ? "▾" : "▸"),
    );
  }
}
