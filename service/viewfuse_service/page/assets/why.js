// Draw one explanation: bars for the views and the features, and the regions on their image.

import { cellText, cssShare, element, fill } from "./dom.js";

const signed = (value) => `${value < 0 ? "−" : "+"}${Math.abs(value).toFixed(2)}`;

/** `pictures` maps each image view to the canvas that shows it. */
export function showExplanation(node, { label, views, features, strange }, pictures) {
  const shares = Object.entries(views).map(([view, effect]) => [element("bdi", {}, view), effect]);
  fill(
    node,
    element("p.note", {},
      "Bars to the right speak for ", element("bdi", {}, String(label)), ", and bars to the left against it, in log odds."),
    bars("shares", "Each view's share", shares),
    bars("drivers", "The features with the largest effect", features.map(named)),
    element("div.row", {}, [...pictures].map(([view, canvas]) => regions(view, canvas, features))),
    strange && bars("strange", "What makes the row strange, in points of its flag's score", strange.map(named)),
  );
}

function named({ view, feature, value, effect }) {
  const shown = cellText(value ?? "not known");
  const told = typeof shown === "string" && (shown !== value || shown.toLowerCase() !== feature);
  return [[element("span.quiet", {}, element("bdi", {}, view), " "), element("bdi", {}, feature), told && [" = ", element("bdi", {}, shown)]], effect];
}

function bars(id, title, rows) {
  const largest = Math.max(...rows.map(([, effect]) => Math.abs(effect))) || 1;
  const bar = (effect) => {
    const half = Math.abs(effect) / largest / 2;
    const style = { width: cssShare(half), marginLeft: cssShare(effect < 0 ? 0.5 - half : 0.5) };
    return element(effect < 0 ? "div.bar.against" : "div.bar", { style });
  };
  return element("div", { id },
    element("h3", {}, title),
    rows.length === 0 && element("p.note", {}, "No single feature makes a difference."),
    element("table.effects", { "aria-label": title }, element("tbody", {}, rows.map(([name, effect]) =>
      element("tr", {},
        element("th", { scope: "row" }, name),
        element("td", { "aria-hidden": true }, element("div.track", {}, bar(effect))),
        element("td.effect", {}, signed(effect)))))));
}

function regions(view, canvas, features) {
  const own = features.filter((feature) => feature.view === view);
  if (own.length === 0) return null;
  const { width, height } = canvas;
  const largest = Math.abs(own[0].effect);
  const copy = element("canvas", { width, height });
  copy.getContext("2d").drawImage(canvas, 0, 0);
  return element("div.regions", { role: "img", "aria-label": `The listed regions of ${view}` }, copy,
    own.map(({ value: { top, left, bottom, right }, effect }) => element(effect < 0 ? "span.against" : "span", {
      style: {
        inset: [top / height, 1 - right / width, 1 - bottom / height, left / width].map(cssShare).join(" "),
        opacity: 0.25 + (0.5 * Math.abs(effect)) / largest,
      },
    })));
}
