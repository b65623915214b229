// Polls `data`, and shows it. What users wrote only ever becomes text nodes.

import { drawChart } from "./chart.js";
import {
  BEHIND_SECONDS, PATIENCE_MS, POLL_MS, STATES, byId, compact, counted, duration, element, patch, plural, say, whole,
} from "./common.js";

/**
 * @typedef {import("./common.js").Count} Count
 * @typedef {{ ago: number, backlog: number | null, age: number | null, rate: number | null }} Sample
 * @typedef {{ name: string, lanes: number }} Relay
 * @typedef {{
 *   aggregate: string, event: string, type: string, state: string, awaits: string | null,
 *   attempts: number, behind: Count, cause: string | null, retry: string, discard: string | null,
 * }} Stuck
 * @typedef {{
 *   outbox: string, ago: number, error: string | null, paused: boolean,
 *   pending: Count, held: Count, dead: Count, scheduled: Count,
 *   lanes: number, relays: Relay[], stuck: Stuck[], moreStuck: boolean, samples: Sample[],
 * }} Data
 */

/** @param {Data} data @returns {[string, string]} The tone, and the words. */
function verdict(data) {
  const age = data.samples.at(-1)?.age ?? 0;
  if (data.paused) return ["warn", "Paused"];
  if (data.relays.length === 0) return ["bad", "No relay"];
  if (data.dead.value > 0) return ["bad", "Dead events"];
  if (data.stuck.length > 0) return ["warn", "Retrying"];
  return age > BEHIND_SECONDS ? ["warn", "Behind"] : ["good", "Healthy"];
}

/** @param {Stuck} stuck */
function stuckItem(stuck) {
  const behind = `${whole(stuck.behind.value)}${stuck.behind.estimated ? "+" : ""} behind it`;
  const facts = [`event ${stuck.event}`, stuck.type, plural(stuck.attempts, "attempt"), behind];
  const badge = element("span", `badge ${stuck.state === "dead" ? "bad" : "warn"}`, stuck.state);
  const item = element(
    "li",
    "",
    element("div", "row", badge, element("strong", "", stuck.aggregate), element("span", "quiet", facts.join(" · "))),
    element("p", "cause", stuck.cause ?? "No error is recorded."),
  );
  if (stuck.awaits !== null) {
    item.append(element("p", "quiet", `It goes on unaided once ${stuck.awaits} is usable.`));
  }
  for (const [verb, command] of Object.entries({ Retry: stuck.retry, "Or drop": stuck.discard })) {
    if (command) item.append(element("div", "command", element("span", "quiet", verb), element("code", "", command)));
  }
  return item;
}

/** @param {Data} data */
function showLists({ stuck, moreStuck, relays, lanes }) {
  const more = moreStuck ? "These are the first; outbox held list has them all. " : "";
  const advice = `${more}Mend the cause, then run the command with OUTBOX_DATABASE set. Dropping leaves a gap.`;
  say("stuck-summary", stuck.length > 0 ? advice : "None.");
  patch(byId("stuck"), stuck.map(stuckItem));

  const owned = relays.reduce((sum, relay) => sum + relay.lanes, 0);
  const none = "None is running, or none can reach its broker. Events wait in the database.";
  say("relays-summary", relays.length > 0 ? `${owned} of ${plural(lanes, "lane")} owned.` : none);
  const items = relays.map(({ name, lanes: own }) => {
    const role = own > 0 ? element("span", "badge good", plural(own, "lane")) : element("span", "badge", "standby");
    return element("li", "", element("div", "row", role, element("span", "", name)));
  });
  patch(byId("relays"), items);
}

/** @param {Data} data @param {number} late Seconds since `data` arrived. @param {boolean} stale */
function showFigures(data, late, stale) {
  const { backlog = null, age = null, rate = null } = (stale ? undefined : data.samples.at(-1)) ?? {};
  const estimated = data.pending.estimated || data.held.estimated || data.dead.estimated;
  say("backlog", backlog === null ? "–" : counted({ value: backlog, estimated }));
  say("backlog-parts", STATES.map((state) => `${counted(data[state])}\u{a0}${state}`).join(" · "));
  say("age", age === null ? "–" : duration(age));
  say("rate", rate === null ? "–" : `${compact(Number(rate.toFixed(1)))}/s`);

  const series = (/** @type {"backlog" | "age" | "rate"} */ name) =>
    data.samples.map((sample) => ({ ago: sample.ago + late, value: sample[name] }));
  drawChart(byId("backlog-chart"), series("backlog"), { title: "Backlog", label: compact });
  drawChart(byId("age-chart"), series("age"), { title: "Age", label: duration, units: [1, 60, 3600, 86_400] });
  drawChart(byId("rate-chart"), series("rate"), { title: "Rate", label: compact });
}

/** @type {{ data: Data, at: number } | undefined} */
let last;
/** Why there is no fresh data, if there is none. */
let silence = "";

function show() {
  const error = last?.data.error;
  const trouble = silence || (error && `Cannot read the outbox: ${error}.`);
  const [tone, words] = trouble || !last ? ["bad", "Unknown"] : verdict(last.data);
  byId("verdict").className = `badge ${tone}`;
  say("verdict", words);
  byId("notice").hidden = !trouble;
  say("notice", trouble ? `${trouble} What is shown below is out of date.` : "");
  document.body.classList.toggle("stale", Boolean(trouble));
  if (!last) return;

  const late = (performance.now() - last.at) / 1000;
  document.title = `${words} · ${last.data.outbox}`;
  say("name", last.data.outbox);
  say("updated", `read ${duration(Math.round(last.data.ago + late))} ago`);
  showFigures(last.data, late, Boolean(trouble));
  showLists(last.data);
}

async function poll() {
  try {
    const response = await fetch(`data${location.search}`, { signal: AbortSignal.timeout(PATIENCE_MS) });
    silence = response.ok ? "" : `The dashboard says: ${(await response.text()).trim()}.`;
    if (response.ok) last = { data: await response.json(), at: performance.now() };
  } catch {
    silence = "The dashboard's process does not answer.";
  }
  setTimeout(poll, POLL_MS);
  show();
}

addEventListener("resize", () => last && show());
await poll();
