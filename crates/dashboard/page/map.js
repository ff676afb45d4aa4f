// The picture of some pods with their owners on the left, and their Services and nodes on the right.

import { MARKS, svg } from "./dom.js";
import { worstFirst } from "./model.js";

/** @import { Card, Model } from "./model.js" */

const [WIDTH, HEIGHT, COLUMN, ROW] = [176, 36, 216, 44];
const MOST_PODS = 8;
const MOST_LETTERS = 21;

/**
 * Generated names differ at the end.
 * @type {(name: string) => string}
 */
const shortened = (name) =>
  name.length > MOST_LETTERS ? `${name.slice(0, MOST_LETTERS - 7)}…${name.slice(-6)}` : name;

/** @type {(model: Model, pods: Card[]) => [from: Card, to: Card][]} */
function linksOf(model, pods) {
  const services = model.all("Service").filter((service) => pods.some((pod) => pod.namespace === service.namespace));
  /** @type {[Card, Card][]} */
  const links = services.flatMap((service) =>
    model.podsOf(service).flatMap((pod) => (pods.includes(pod) ? [/** @type {[Card, Card]} */ ([pod, service])] : [])),
  );
  for (const pod of pods) {
    model.ownersOf(pod).forEach((owner, index, chain) => links.push([owner, chain[index + 1] ?? pod]));
    const node = model.all("Node").find((own) => own.name === pod.node);
    if (node) links.push([pod, node]);
  }
  return links;
}

/** @type {(model: Model, chosen: Card, all: Card[]) => SVGElement} */
export function drawMap(model, chosen, all) {
  const pods = all.toSorted(worstFirst).slice(0, MOST_PODS);
  const links = linksOf(model, pods);
  const owners = pods.map((pod) => model.ownersOf(pod).reverse());
  const depths = [...Array(Math.max(...owners.map((chain) => chain.length))).keys()].reverse();
  const outer = links.filter(([from]) => from.kind === "Pod").map(([, to]) => to);
  const columns = [...depths.map((depth) => owners.flatMap((chain) => chain[depth] ?? [])), pods, outer].map(
    (cards) => [...new Set(cards)],
  );
  const rows = Math.max(...columns.map((column) => column.length));

  /** @type {Map<Card, {x: number, y: number}>} */
  const places = new Map();
  columns.forEach((cards, column) =>
    cards.forEach((card, row) =>
      places.set(card, { x: 1 + column * COLUMN, y: 1 + (row + (rows - cards.length) / 2) * ROW }),
    ),
  );
  const curves = links.map((ends) => {
    const [from, to] = ends.map((card) => places.get(card) ?? { x: 0, y: 0 });
    const [start, middle] = [from.x + WIDTH, (from.x + WIDTH + to.x) / 2];
    const [fromY, toY] = [from.y + HEIGHT / 2, to.y + HEIGHT / 2];
    return `M${start} ${fromY}C${middle} ${fromY} ${middle} ${toY} ${to.x} ${toY}`;
  });
  const boxes = [...places].map(([card, { x, y }]) => {
    const { state, summary } = model.healthOf(card);
    return svg(
      "a",
      { href: `#${card.id}`, class: card === chosen ? `${state} chosen` : state },
      svg("title", {}, `${card.kind} ${card.name} ${summary}`),
      svg("rect", { x, y, width: WIDTH, height: HEIGHT, rx: 6 }),
      svg("text", { x: x + 8, y: y + 14, class: "faint" }, svg("tspan", {}, MARKS[state]), ` ${card.kind}`),
      svg("text", { x: x + 8, y: y + 29 }, shortened(card.name)),
    );
  });
  const more = all.length - pods.length;
  const [width, height] = [(columns.length - 1) * COLUMN + WIDTH + 2, rows * ROW + (more ? 12 : -6)];
  return svg(
    "svg",
    { class: "map", width, height, viewBox: `0 0 ${width} ${height}` },
    svg("path", { d: [...new Set(curves)].join("") }),
    ...boxes,
    more > 0 && svg("text", { x: depths.length * COLUMN + 8, y: height - 4, class: "faint" }, `and ${more} more pods`),
  );
}
