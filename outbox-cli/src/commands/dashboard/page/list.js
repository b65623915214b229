// Polls `list`, and shows a line for each outbox, the worst first.

import {
  BEHIND_SECONDS, PATIENCE_MS, POLL_MS, STATES, byId, counted, duration, element, patch, say, whole,
} from "./common.js";

/**
 * @typedef {import("./common.js").Count} Count
 * @typedef {{
 *   pending: Count, held: Count, dead: Count, scheduled: Count, age: number, paused: boolean, relays: number,
 * }} Figures
 * @typedef {{ name: string, error: string | null, figures: Figures | null }} Line
 */

const TONES = ["bad", "warn", "good"];

/** @param {Line} line @returns {[string, string]} The tone, and the words. */
function verdict({ figures }) {
  if (!figures) return ["bad", "Unreadable"];
  if (figures.paused) return ["warn", "Paused"];
  if (figures.relays === 0) return ["bad", "No relay"];
  if (figures.dead.value > 0) return ["bad", "Dead events"];
  return figures.age > BEHIND_SECONDS ? ["warn", "Behind"] : ["good", "Healthy"];
}

/** @param {Line} line */
function item(line) {
  const { name, error, figures } = line;
  const [tone, words] = verdict(line);
  const title = element(figures ? "a" : "strong", "", name);
  if (figures) title.setAttribute("href", `outbox?${name}`);
  const facts = figures ? STATES.map((state) => `${counted(figures[state])}\u{a0}${state}`) : [error];
  if (figures && figures.age > 0) facts.push(`oldest ${duration(figures.age)}`);
  const badge = element("span", `badge ${tone}`, words);
  return element("li", "", element("div", "row", badge, title, element("span", "quiet", facts.join(" · "))));
}

/** @param {Line[]} lines */
function show(lines) {
  const byTone = TONES.map((tone) => lines.filter((line) => verdict(line)[0] === tone));
  const unwell = lines.length - (byTone.at(-1)?.length ?? 0);
  const words = unwell > 0 ? `${whole(unwell)} to look at` : "Healthy";
  byId("verdict").className = `badge ${TONES[byTone.findIndex((group) => group.length > 0)]}`;
  say("verdict", words);
  document.title = `${words} · outboxes`;
  say("summary", `${whole(lines.length)} in all, the worst first. Open one for its charts and its stuck aggregates.`);
  patch(byId("outboxes"), byTone.flat().map(item));
}

async function poll() {
  let connected = false;
  try {
    const response = await fetch("list", { signal: AbortSignal.timeout(PATIENCE_MS) });
    /** @type {Line[]} */
    const lines = await response.json();
    if (lines.length > 0) show(lines);
    connected = true;
  } catch {
    byId("verdict").className = "badge bad";
    say("verdict", "Unknown");
  }
  byId("notice").hidden = connected;
  document.body.classList.toggle("stale", !connected);
  setTimeout(poll, POLL_MS);
}

await poll();
