// Building elements. Strings always become text nodes, so no name is ever read as markup.

export const byId = (id) => document.getElementById(id);

/** `element("p.quiet", {title: "…"}, child, …)`. Children that are false or null are dropped. */
export function element(selector, attributes = {}, ...children) {
  const [tag, ...classes] = selector.split(".");
  const node = document.createElement(tag);
  node.classList.add(...classes);
  for (const [name, value] of Object.entries(attributes)) {
    // The content security policy refuses the style attribute, and allows the property.
    if (name === "style") Object.assign(node.style, value);
    else if (name.startsWith("on")) node.addEventListener(name.slice(2), value);
    else node.setAttribute(name, value);
  }
  return fill(node, ...children);
}

/** An element of SVG. */
export function shape(tag, attributes) {
  const node = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const pair of Object.entries(attributes)) node.setAttribute(...pair);
  return node;
}

export function fill(node, ...children) {
  node.replaceChildren(...children.flat(Infinity).filter((child) => child || child === 0));
  return node;
}

export function showError(message) {
  byId("error").textContent = message;
  byId("error").hidden = !message;
}

export function showNotice(message) {
  byId("notice").textContent = message;
  byId("notice").hidden = !message;
}

/** Rounding must not turn a doubt into a certainty. */
export function percent(share) {
  if (share > 0.999 && share < 1) return ">99.9%";
  if (share < 0.001 && share > 0) return "<0.1%";
  return `${Number((share * 100).toFixed(1))}%`;
}

/** A cell as it is, without the digits that float32 adds to a fraction. */
export function cellText(value) {
  if (typeof value !== "number" || Number.isInteger(value)) return String(value);
  return String([6, 7, 8].map((digits) => Number(value.toPrecision(digits))).find((short) => Math.fround(short) === value) ?? value);
}

export const cssShare = (share) => `${Math.min(Math.max(share, 0), 1) * 100}%`;
