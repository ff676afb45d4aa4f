// Every request that the page makes.

/** @import { Update } from "./model.js" */
/** @import { Explanation } from "./why.js" */
/** @import { Change } from "./history.js" */

/** @type {(...path: string[]) => Promise<Response>} */
async function get(...path) {
  const answer = await fetch(path.map(encodeURIComponent).join("/"));
  if (!answer.ok) throw new Error(await answer.text());
  return answer;
}

/** @type {(id: string) => Promise<Explanation>} */
export const fetchWhy = async (id) => (await get("why", id)).json();

/** @type {(id: string) => Promise<{changes: Change[], more: boolean}>} */
export const fetchHistory = async (id) => (await get("history", id)).json();

/** @type {(id: string, container: string) => Promise<string>} */
export const fetchLog = async (id, container) => (await get("log", id, container)).text();

/** @type {() => Promise<Record<string, [cores: number, bytes: number]>>} */
export const fetchUsage = async () => (await get("usage")).json();

/** @type {(onUpdate: (update: Update) => void, onLoss: () => void) => void} */
export function followUpdates(onUpdate, onLoss) {
  const source = new EventSource("updates");
  source.onmessage = (event) => onUpdate(JSON.parse(event.data));
  source.onerror = onLoss;
}

/** @type {(error: unknown) => string} */
export const complaint = (error) => (error instanceof Error ? error.message : String(error));

/**
 * Runs `task` now, and again `pause` milliseconds after each end while the page is in view. Returns the way to stop it.
 * @type {(pause: number, task: () => Promise<unknown>) => () => void}
 */
export function repeat(pause, task) {
  let isWanted = true;
  const round = async () => {
    if (!isWanted) return;
    await task().finally(() => setTimeout(() => requestAnimationFrame(round), pause));
  };
  round();
  return () => void (isWanted = false);
}
