// The timeline of an object's changes.

import { faint, html } from "./dom.js";

/**
 * @typedef {object} Change
 * @property {number} revision
 * @property {string} time
 * @property {string} author
 * @property {"created" | "changed" | "deleting" | "deleted"} action
 * @property {string} diff
 */

const VERBS = { created: "Created", changed: "Changed", deleting: "Marked for deletion", deleted: "Deleted" };

/** @type {(line: string) => HTMLElement} */
const drawLine = (line) => html(line.startsWith("+") ? "ins" : line.startsWith("-") ? "del" : "span", {}, `${line}\n`);

/** @type {(history: {changes: Change[], more: boolean}) => HTMLElement} */
export function drawHistory({ changes, more }) {
  const entries = changes.map(({ revision, time, author, action, diff }, index) => {
    const entry = html(
      "details",
      {},
      html(
        "summary",
        {},
        `${VERBS[action]} by ${author} `,
        faint(`${new Date(time).toLocaleString()} · revision ${revision}`),
      ),
    );
    // A diff can have thousands of lines, and most are never opened.
    const fill = () => entry.append(html("pre", { tabindex: 0 }, ...diff.trimEnd().split("\n").map(drawLine)));
    entry.addEventListener("toggle", fill, { once: true });
    entry.open = index === 0 && action === "changed";
    return entry;
  });
  const remark = more ? "`keelson history` shows the older changes." : !changes.length && "No change is on record.";
  return html("div", { class: "timeline" }, ...entries, remark && faint(remark));
}
