// The cards that the server has sent, and how they relate.

/** @typedef {"healthy" | "waiting" | "failing"} State */
/**
 * @typedef {object} Card
 * @property {string} id
 * @property {string} kind
 * @property {string} namespace
 * @property {string} name
 * @property {State} state
 * @property {string} summary
 * @property {string} [owner]
 * @property {Record<string, string>} [annotations]
 * @property {string} [node] Of a pod.
 * @property {string[]} [containers] Of a pod.
 * @property {number} [restarts] Of a pod.
 * @property {boolean} [external] Of a Service.
 * @property {string} [service] Of an EndpointSlice.
 * @property {string[]} [pods] Of an EndpointSlice.
 * @property {number} [ready] Of an EndpointSlice.
 */
/** @typedef {{hidden: string[] | null, cards: Card[], gone: string[]}} Update */

const GRAVITY = { healthy: 0, waiting: 1, failing: 2 };

/** @type {(a: string, b: string) => number} */
export const compare = (a, b) => Number(a > b) - Number(a < b);

/** @type {(a: Card, b: Card) => number} */
export const worstFirst = (a, b) => GRAVITY[b.state] - GRAVITY[a.state] || compare(a.name, b.name);

export class Model {
  /** @type {Map<string, Card>} */
  cards = new Map();
  /** @type {string[]} The kinds that the user may not list. */
  hidden = [];
  /** @type {Map<string, Card[]>} */
  #byKind = new Map();
  /** @type {Map<string | undefined, Card[]>} */
  #byOwner = new Map();
  /** @type {Map<string, Card[]>} By the namespace and name of their Service. */
  #slices = new Map();

  /** @param {Update} update */
  apply({ hidden, cards, gone }) {
    if (hidden) [this.hidden, this.cards] = [hidden, new Map()];
    for (const card of cards) this.cards.set(card.id, card);
    for (const id of gone) this.cards.delete(id);
    this.#byKind = Map.groupBy(this.cards.values(), (card) => card.kind);
    this.#byOwner = Map.groupBy(this.cards.values(), (card) => card.owner);
    this.#slices = Map.groupBy(this.all("EndpointSlice"), (slice) => `${slice.namespace}/${slice.service}`);
  }

  /** @type {(kind: string) => Card[]} */
  all = (kind) => this.#byKind.get(kind) ?? [];

  /** @type {(service: Card) => Card[]} */
  #slicesOf = (service) => this.#slices.get(`${service.namespace}/${service.name}`) ?? [];

  /**
   * Its owner, that one's owner and so on. Anybody may write an owner reference, so they can form a ring.
   * @type {(card: Card) => Card[]}
   */
  ownersOf(card) {
    const chain = [card];
    for (let owner; (owner = this.cards.get(chain[0].owner ?? "")); chain.unshift(owner)) {
      if (owner.kind === "Node" || chain.includes(owner)) break;
    }
    return chain.slice(0, -1);
  }

  /** @type {(card: Card) => Card[]} */
  podsOf(card) {
    if (card.kind === "Node") return this.all("Pod").filter((pod) => pod.node === card.name);
    if (card.kind === "Service") {
      const ids = new Set(this.#slicesOf(card).flatMap((slice) => slice.pods ?? []));
      return [...ids].flatMap((id) => this.cards.get(id) ?? []);
    }
    const family = new Set([card]);
    for (const member of family) this.#byOwner.get(member.id)?.forEach((child) => family.add(child));
    return [...family].filter((member) => member.kind === "Pod");
  }

  /**
   * A card speaks of its object alone. This adds what a Service's endpoints and a workload's pods show.
   * @type {(card: Card) => {state: State, summary: string}}
   */
  healthOf(card) {
    if (
      card.kind === "Service" &&
      card.state === "healthy" &&
      !card.external &&
      !this.hidden.includes("EndpointSlice")
    ) {
      const ready = this.#slicesOf(card).reduce((sum, slice) => sum + (slice.ready ?? 0), 0);
      if (ready === 0) return { state: "failing", summary: "has no ready endpoints" };
      return { state: "healthy", summary: `has ${ready} ready endpoint${ready === 1 ? "" : "s"}` };
    }
    const isHeldUp = card.state === "waiting" && this.podsOf(card).some((pod) => pod.state === "failing");
    return { state: isHeldUp ? "failing" : card.state, summary: card.summary };
  }
}
