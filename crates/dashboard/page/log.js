// The last lines of one container of some pods.

import { html, show } from "./dom.js";
import { worstFirst } from "./model.js";
import { complaint, fetchLog } from "./server.js";

/** @import { Card } from "./model.js" */

const MOST_PODS = 50;

export class Log {
  #choice = html("select", { "aria-label": "Container" });
  #text = html("pre", { tabindex: 0 });
  #offered = "";
  element = html("div", {}, this.#choice, this.#text);

  constructor() {
    this.#choice.onchange = () => this.refresh();
  }

  /** @param {Card[]} pods */
  offer(pods) {
    const sources = pods
      .toSorted(worstFirst)
      .slice(0, MOST_PODS)
      .flatMap((pod) =>
        (pod.containers ?? []).map((container) => [`${pod.name} / ${container}`, `${pod.id}/${container}`]),
      );
    const [offered, chosen] = [String(sources.toSorted()), this.#choice.value];
    if (offered === this.#offered) return;
    this.#offered = offered;
    this.#choice.replaceChildren(...sources.map(([label, value]) => new Option(label, value, false, value === chosen)));
  }

  async refresh() {
    const chosen = this.#choice.value;
    if (!chosen) return;
    const [id, container] = chosen.split("/");
    const lines = await fetchLog(id, container).catch(complaint);
    if (chosen !== this.#choice.value) return;
    const text = this.#text;
    const isAtEnd = text.scrollTop + text.clientHeight >= text.scrollHeight - 4;
    show(text, html("span", {}, lines || "It has written nothing."));
    if (isAtEnd) text.scrollTop = text.scrollHeight;
  }
}
