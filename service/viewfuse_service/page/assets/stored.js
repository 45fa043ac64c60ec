// Show a stored row: its views as they came, the model's answer, and why the row was kept.

import { cellText, element, percent } from "./dom.js";
import { profile } from "./editors.js";
import { channelNames, player, plot } from "./recordings.js";

const CELLS_SHOWN = 12;
const MOST_CELLS = 2000;
const SMALL_PICTURE = 192;
const list = new Intl.ListFormat("en");

export function describeAnswer({ id, prediction, version, time, label: given }, current) {
  const { ood, conflict, refer, views, label, prediction_set: set } = prediction;
  const marked = (flag) => list.format(Object.keys(views).filter((name) => views[name][flag]));
  const reasons = [
    ood && ["bad", `It does not look like the training data${marked("ood") && `, most of all in ${marked("ood")}`}.`],
    conflict && ["bad", `Its views are each sure, and disagree${marked("conflict") && `: see ${marked("conflict")}`}.`],
    refer && !ood && ["warn", set.length > 1
      ? `It was referred to a person, as ${set.length} classes remain plausible.`
      : "It was referred to a person, as the model is not sure enough."],
  ].filter(Boolean);
  if (!reasons.length) reasons.push(["good", "No flag was raised. The row was drawn at random."]);
  return [
    element("p.answer", {}, "The model answered ", element("strong", {}, element("bdi", {}, String(label)))),
    given !== null && element("p.reason.warn", { id: "given" }, "This row has the label ", element("strong", {}, element("bdi", {}, String(given))),
      ". Choose a class to replace it, or skip to keep it."),
    reasons.map(([tone, text]) => element(`p.reason.${tone}`, {}, text)),
    element("p.note", {}, "Row ", element("bdi", { id: "row-id" }, String(id)),
      `, ${new Date(time).toLocaleString([], { dateStyle: "short", timeStyle: "short" })}`, version !== current && `, answered by another version, ${version}`),
  ];
}

export function describeViews({ instance, prediction }, model) {
  return Object.keys(prediction.view_weights).map((name) => {
    const [value, own] = [instance, prediction.views].map((all) => (Object.hasOwn(all, name) ? all[name] : null));
    const spec = model.views.find((view) => view.name === name);
    return element(own?.ood ? "div.card.view.strange" : "div.card.view", {},
      element("div.row", {},
        element("h3", {}, name),
        own ? [
          own.ood && element("span.badge.bad", {}, "unfamiliar"),
          own.conflict && element("span.badge.bad", {}, "against the rest"),
          element("span.badge", {}, "says ", element("bdi", {}, String(own.label))),
          element("span.note", {}, `weight ${percent(prediction.view_weights[name])}`),
        ] : element("span.badge", {}, "missing")),
      own && content(name, value, spec));
  });
}

function content(name, value, spec) {
  if (typeof value === "string") return element("p.text", { dir: "auto", tabindex: 0 }, value);
  if (spec?.kind === "sound" && value.b64) {
    const { preview, show } = player(name, Math.max(spec.rate, 8000));
    show(value);
    return preview;
  }
  if (Array.isArray(value[0])) {
    const { preview, draw } = plot(name, channelNames(spec));
    draw(value);
    return preview;
  }
  if (spec?.kind !== "vector" && typeof value.b64 === "string") {
    const kind = value.b64.startsWith("/9j/") ? "jpeg" : "png";
    const onload = ({ target }) => target.classList.toggle("small", target.naturalWidth < SMALL_PICTURE);
    return element("img.picture", { alt: `The image of ${name}`, src: `data:image/${kind};base64,${value.b64}`, onload });
  }
  // A row of an earlier version may have other features, and then today's names would mislead.
  const fits = spec?.width === Object.keys(value).length;
  const names = (fits && spec.features) || Object.keys(value);
  const values = Array.isArray(value) ? value : names.map((feature) => value[feature] ?? null);
  const cells = element("dl.cells", {}, values.slice(0, MOST_CELLS).map((cell, column) => {
    const outside = fits && typeof cell === "number" && (cell < spec.low?.[column] || cell > spec.high?.[column]);
    const text = cellText(cell ?? "empty");
    return element(outside ? "div.outside" : "div", outside ? { title: "Outside the training range" } : {},
      element("dt", {}, names[column]), element("dd", {}, text));
  }));
  if (values.length <= CELLS_SHOWN) return cells;
  const curve = fits && (isSquareOfPixels(spec) ? square(spec) : profile(spec));
  if (curve) curve.draw(values);
  const title = `${values.length > MOST_CELLS ? `The first ${MOST_CELLS} of ` : ""}${values.length} features`;
  return [curve && curve.preview, element("details", {}, element("summary", {}, title), cells)];
}

const isSquareOfPixels = ({ name, width, low }) => /pixel/i.test(name) && Number.isInteger(Math.sqrt(width)) && low;

/** Small grey images are often stored as plain features, and nobody can label those as a curve. */
function square({ name, width, low, high }) {
  const side = Math.sqrt(width);
  const [least, most] = [low.reduce((a, b) => Math.min(a, b)), high.reduce((a, b) => Math.max(a, b))];
  const preview = element("canvas.picture.small", { width: side, height: side, role: "img", "aria-label": `${name} as a square` });
  const grey = (value) => 255 * (1 - (value - least) / (most - least));
  const draw = (values) => {
    const pixels = Uint8ClampedArray.from(values.flatMap((value) => [grey(value), grey(value), grey(value), 255]));
    preview.getContext("2d").putImageData(new ImageData(pixels, side), 0, 0);
  };
  return { preview, draw };
}
