// What the page of one outbox and the list of many both use.

/** @typedef {{ value: number, estimated: boolean }} Count */

export const POLL_MS = 1000;
export const PATIENCE_MS = 5000;
export const BEHIND_SECONDS = 60;
export const STATES = /** @type {const} */ (["pending", "held", "dead", "scheduled"]);

export const whole = new Intl.NumberFormat("en").format;
export const compact = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 }).format;

/** @param {Count} count */
export const counted = ({ value, estimated }) => (estimated ? `~${compact(value)}` : whole(value));

/** @param {number} number @param {string} noun */
export const plural = (number, noun) => `${whole(number)} ${noun}${number === 1 ? "" : "s"}`;

/** @param {number} seconds */
export function duration(seconds) {
  /** @type {[number, string][]} */
  const units = [[86_400, "d"], [3600, "h"], [60, "min"]];
  const [size, unit] = units.find(([each]) => seconds >= 2 * each) ?? [1, "s"];
  const amount = seconds / size;
  return `${amount < 10 ? Number(amount.toFixed(1)) : Math.round(amount)} ${unit}`;
}

/** @param {string} id */
export function byId(id) {
  const found = document.getElementById(id);
  if (!found) throw new Error(`the page has no #${id}`);
  return found;
}

/** Leaves unchanged text alone, which keeps a selection and spares screen readers.
 * @param {string} id @param {string} text */
export function say(id, text) {
  if (byId(id).textContent !== text) byId(id).textContent = text;
}

/** @param {string} tag @param {string} className @param {...(Node | string)} children */
export function element(tag, className, ...children) {
  const node = document.createElement(tag);
  node.className = className;
  node.append(...children);
  return node;
}

/** Replaces only the parts that differ, so that a selected command stays selected.
 * @param {Element} parent @param {Element[]} children */
export function patch(parent, children) {
  if (children.length !== parent.children.length) return parent.replaceChildren(...children);
  for (const [index, child] of children.entries()) {
    const old = parent.children[index];
    if (old?.tagName === "LI") patch(old, [...child.children]);
    else if (!old?.isEqualNode(child)) old?.replaceWith(child);
  }
}
