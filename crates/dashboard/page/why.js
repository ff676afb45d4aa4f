// Shows the server's explanations.

import { faint, html, mark } from "./dom.js";

/** @import { State } from "./model.js" */
/**
 * @typedef {object} Explanation
 * @property {string} kind
 * @property {string} name
 * @property {State} state
 * @property {string} summary
 * @property {string[]} [alike]
 * @property {string[]} [details]
 * @property {{names: string[], reason: string}[]} [nodes]
 * @property {string[]} [log]
 * @property {string[]} [remedies]
 * @property {Explanation[]} [causes]
 */

const NAMED = 3;

/** @type {(group: {names: string[], reason: string}) => string} */
const refusal = ({ names, reason }) =>
  `${names.slice(0, NAMED).join(", ")}${names.length > NAMED ? ` and ${names.length - NAMED} more` : ""}: ${reason}`;

/** @type {(why: Explanation) => HTMLElement} */
export function drawWhy({
  kind,
  name,
  state,
  summary,
  alike,
  details = [],
  nodes = [],
  log,
  remedies = [],
  causes = [],
}) {
  return html(
    "div",
    { class: "cause" },
    html(
      "p",
      {},
      mark(state),
      faint(`${kind} `),
      html("b", {}, name),
      ` ${summary}`,
      alike && faint(` (and ${alike.length} more like it)`),
    ),
    ...[...details, ...nodes.map(refusal)].map((line) => html("p", {}, line)),
    log && html("pre", {}, log.join("\n")),
    ...causes.map(drawWhy),
    ...remedies.map((remedy) => html("p", { class: "remedy" }, html("b", {}, "Fix: "), remedy)),
  );
}

/**
 * The end of the chain, in one line.
 * @type {(why: Explanation, isCause?: boolean) => string}
 */
export function rootCause(why, isCause = false) {
  const deeper = why.causes?.find((cause) => cause.state === why.state);
  if (deeper) return rootCause(deeper, true);
  const particular = why.nodes?.map(refusal)[0] ?? why.details?.[0];
  return particular ?? (isCause ? `${why.kind} ${why.name} ${why.summary}` : why.summary);
}
