// Joins the parts. The address's fragment holds the chosen object, so that links and the back button work.

import { openObject, openOverview } from "./detail.js";
import { byId } from "./dom.js";
import { List } from "./list.js";
import { Model } from "./model.js";
import { Usage } from "./plot.js";
import { followUpdates, repeat } from "./server.js";

const USAGE_PAUSE = 5000;

const [model, usage] = [new Model(), new Usage()];
const [tree, detail, connection] = ["list", "detail", "connection"].map(byId);
const [filter, unhealthy] = /** @type {HTMLInputElement[]} */ (["filter", "unhealthy"].map(byId));
const list = new List(tree, model, (id) => {
  history.replaceState(null, "", `#${id}`);
  openChosen();
});
let pane = openOverview(detail, model, usage);

function openChosen() {
  const [id, hadFocus] = [location.hash.slice(1), detail.contains(document.activeElement)];
  pane.close();
  pane = id ? openObject(detail, model, usage, id) : openOverview(detail, model, usage);
  pane.refresh();
  list.highlight(id);
  detail.scrollTop = 0;
  if (hadFocus) detail.focus();
}

function switchTheme() {
  const { dataset } = document.documentElement;
  const isDark = dataset.theme ? dataset.theme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
  localStorage.theme = dataset.theme = isDark ? "light" : "dark";
}

/** @type {(event: KeyboardEvent) => (() => void) | undefined} */
function shortcut({ key, target, ctrlKey, metaKey, altKey }) {
  if (ctrlKey || metaKey || altKey) return undefined;
  const toList = () => tree.focus();
  if (target === filter) return key === "Enter" || key === "ArrowDown" || key === "Escape" ? toList : undefined;
  if (key === "Enter" && target === tree) return () => detail.focus();
  /** @type {Record<string, (() => void) | undefined>} */
  const actions = { Escape: toList, "/": () => filter.select(), u: () => unhealthy.click(), t: switchTheme };
  return actions[key];
}

if (localStorage.theme) document.documentElement.dataset.theme = localStorage.theme;
byId("theme").onclick = switchTheme;
filter.oninput = unhealthy.onchange = () => list.filter(filter.value, unhealthy.checked);
window.onhashchange = openChosen;
document.onkeydown = (event) => {
  const action = shortcut(event);
  if (action) event.preventDefault();
  action?.();
};
tree.focus();

followUpdates(
  (update) => {
    model.apply(update);
    list.refresh();
    if (update.hidden) openChosen();
    else pane.refresh();
    const pods = model.all("Pod");
    byId("totals").textContent =
      `Pods: ${pods.length} · unhealthy: ${pods.filter((pod) => pod.state !== "healthy").length}`;
    byId("hidden").textContent = model.hidden.length ? `You may not watch these kinds: ${model.hidden.join(", ")}` : "";
    if (update.hidden) Object.assign(connection, { textContent: "Live", className: "" });
  },
  () =>
    Object.assign(connection, { textContent: "Not live: `keelson dashboard` does not answer", className: "failing" }),
);
repeat(USAGE_PAUSE, () => usage.sample().then(() => pane.refresh()));
