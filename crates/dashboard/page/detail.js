// The right side: all about one object, or about the whole cluster.

import { faint, html, mark, show, terms } from "./dom.js";
import { drawHistory } from "./history.js";
import { Log } from "./log.js";
import { drawMap } from "./map.js";
import { complaint, fetchHistory, fetchWhy, repeat } from "./server.js";
import { drawWhy } from "./why.js";

/** @import { Model } from "./model.js" */
/** @import { Usage } from "./plot.js" */
/** @typedef {{refresh: () => void, close: () => void}} Pane */

const PAUSE = 2000;
const KEYS = [
  ["↑ ↓ Home End", "Choose an object"],
  ["→ ←", "Show or hide its pods"],
  ["Enter, Esc", "Go to its details, and back"],
  ["/", "Filter"],
  ["u", "Show only what is unhealthy"],
  ["t", "Light or dark"],
];

class Section {
  body = html("div");

  /** @type {(title: string) => HTMLElement} */
  static #frame = (title) => html("section", { "aria-label": title }, html("h2", {}, title));

  /**
   * @param {HTMLElement} parent
   * @param {string} title
   */
  constructor(parent, title) {
    this.frame = parent.appendChild(Section.#frame(title));
    this.frame.append(this.body);
  }

  /** @param {Element | false} content Without any, the section is hidden. */
  show(content) {
    this.frame.hidden = !content;
    if (content) show(this.body, content);
  }

  /**
   * Asks again and again, and draws each answer that is new. Returns the way to stop it.
   * @template T
   * @param {() => Promise<T>} ask
   * @param {(answer: T) => Element | false} draw
   * @returns {() => void}
   */
  follow(ask, draw) {
    let shown = "";
    return repeat(PAUSE, async () => {
      try {
        const answer = await ask();
        if (shown !== (shown = JSON.stringify(answer))) this.show(draw(answer));
      } catch (error) {
        this.show(faint((shown = complaint(error))));
      }
    });
  }
}

/** @type {(parent: HTMLElement, model: Model, usage: Usage) => Pane} */
export function openOverview(parent, model, usage) {
  parent.replaceChildren(html("h1", {}, "Overview"));
  const [counts, plots, keys] = ["Health", "Usage", "Keys"].map((title) => new Section(parent, title));
  keys.show(terms(KEYS.map(([key, effect]) => [html("kbd", {}, key), effect])));
  const refresh = () => {
    const kinds = [
      "Deployment",
      "StatefulSet",
      "DaemonSet",
      "CronJob",
      "Job",
      "Pod",
      "Service",
      "PersistentVolumeClaim",
      "Node",
    ];
    /** @type {(kind: string) => HTMLElement} */
    const tally = (kind) => {
      const groups = [...Map.groupBy(model.all(kind), (card) => model.healthOf(card).state)].sort(([a], [b]) =>
        a.localeCompare(b),
      );
      return html("span", {}, ...groups.flatMap(([state, cards]) => [mark(state), `${cards.length} ${state}\u2003`]));
    };
    counts.show(terms(kinds.filter((kind) => model.all(kind).length).map((kind) => [`${kind}s`, tally(kind)])));
    plots.show(usage.draw(model.all("Pod")));
  };
  return { refresh, close() {} };
}

/** @type {(parent: HTMLElement, model: Model, usage: Usage, id: string) => Pane} */
export function openObject(parent, model, usage, id) {
  const [title, summary, log] = [html("h1"), html("p", { class: "faint" }), new Log()];
  parent.replaceChildren(title, summary);
  const sections = ["Why", "Map", "Usage", "Log", "History", "Annotations"].map((name) => new Section(parent, name));
  const [why, map, plots, logs, history, annotations] = sections;
  why.show(false);

  const refresh = () => {
    const card = model.cards.get(id);
    if (!card) {
      summary.textContent = "It is gone.";
      sections.forEach((section) => section.show(false));
      return close();
    }
    const [health, pods, notes] = [model.healthOf(card), model.podsOf(card), Object.entries(card.annotations ?? {})];
    show(title, html("span", {}, mark(health.state), card.name));
    const facts = [
      card.namespace ? `${card.kind} in ${card.namespace}` : card.kind,
      health.summary,
      card.restarts && `restarts: ${card.restarts}`,
    ];
    summary.textContent = facts.filter(Boolean).join(" · ");
    map.show(pods.length > 0 && drawMap(model, card, pods));
    plots.show(pods.length > 0 && usage.draw(pods));
    log.offer(pods);
    logs.show(pods.length > 0 && log.element);
    annotations.show(notes.length > 0 && terms(notes));
  };
  const close = () => stops.forEach((stop) => stop());
  /** @type {(() => void)[]} */
  const stops = [];
  refresh();
  if (model.cards.has(id)) {
    stops.push(
      why.follow(
        () => fetchWhy(id),
        (answer) => answer.state !== "healthy" && drawWhy(answer),
      ),
      history.follow(() => fetchHistory(id), drawHistory),
      repeat(PAUSE, () => log.refresh()),
    );
  }
  return { refresh, close };
}
