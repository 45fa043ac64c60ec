// Show one prediction, and say in words what its numbers mean.

import { cssShare, element, fill, percent } from "./dom.js";

const CLASSES_SHOWN = 12;
const LONGEST_INLINE_NAME = 10;
const list = new Intl.ListFormat("en");

export function showAnswer(node, model, classes, prediction) {
  const { tone, text } = verdict(prediction);
  fill(
    node,
    element("div.headline", {},
      element(String(prediction.label).length > 2 * LONGEST_INLINE_NAME ? "bdi.label.long" : "bdi.label", {}, String(prediction.label)),
      element("span.chance", {}, chanceOfLabel(classes, prediction))),
    element(`p.verdict.${tone}`, {}, text),
    probabilities(classes, prediction),
    element("p.note", {},
      "Whiskers are ± one standard deviation. Marked classes form the prediction set, made to hold ",
      `the true class for ${percent(model.calibration.coverage)} of familiar rows.`),
    element("div.facts", {}, flags(model, prediction), uncertainty(prediction)),
  );
}

// With costs or a least recall, the label need not be the likeliest class.
const chanceOfLabel = (classes, { label, probabilities }) => percent(probabilities[classes.indexOf(label)]);

export function summarise(classes, prediction) {
  const { tone, text } = verdict(prediction);
  const chance = chanceOfLabel(classes, prediction);
  return { tone, text: `Answer: ${prediction.label} (${chance}). ${text}` };
}

function verdict({ ood, conflict, refer, views, prediction_set: set }) {
  const strange = Object.keys(views).filter((name) => views[name].ood);
  const against = Object.keys(views).filter((name) => views[name].conflict);
  const warnings = [
    refer && "A person should decide.",
    ood && "Do not rely on this answer: the row does not look like the training data.",
    conflict && "The views are each sure, and they disagree.",
    against.length > 0 && `Against the rest: ${list.format(against)}.`,
    !ood && strange.length > 0 && `Check ${list.format(strange)}: unlike the training data.`,
    set.length > 1 && `${set.length} classes remain plausible.`,
  ].filter(Boolean);
  if (warnings.length) return { tone: ood || conflict ? "bad" : "warn", text: warnings.join(" ") };
  return { tone: "good", text: "The row looks familiar, and no flag is raised." };
}

function probabilities(classes, prediction) {
  let rows = classes.map((label, index) => ({
    label,
    mean: prediction.probabilities[index],
    deviation: Math.sqrt(prediction.variance[index]),
    kept: prediction.prediction_set.includes(label),
  }));
  // Bars that keep their places are easier to watch, so only a long list is ranked.
  if (rows.length > CLASSES_SHOWN) rows = rows.sort((a, b) => b.mean - a.mean);
  const rest = rows.splice(CLASSES_SHOWN);
  const restShare = percent(rest.reduce((sum, row) => sum + row.mean, 0));
  // A long name gets a line of its own, since cutting it could make several classes read alike.
  const long = rows.some(({ label }) => String(label).length > LONGEST_INLINE_NAME);
  return [
    element(long ? "table.classes.long" : "table.classes", { "aria-label": "Probability of each class" },
      element("tbody", {}, rows.map(classRow))),
    rest.length > 0 && element("p.note", {}, `The other ${rest.length} share ${restShare}.`),
  ];
}

function classRow({ label, mean, deviation, kept }) {
  const whisker = { left: cssShare(mean - deviation), right: cssShare(1 - mean - deviation) };
  return element(kept ? "tr.kept" : "tr", {},
    element("th", { scope: "row", title: label },
      element("span.mark", kept ? { role: "img", "aria-label": "in the prediction set" } : {}),
      element("bdi", {}, String(label))),
    element("td.plot", { "aria-hidden": true }, element("div.track", {},
      element("div.bar", { style: { width: cssShare(mean) } }),
      deviation > 0.005 && element("div.whisker", { style: whisker }))),
    element("td.figure", {}, percent(mean), element("span.quiet", {}, ` ± ${(deviation * 100).toFixed(1)}`)));
}

function flags({ calibration }, prediction) {
  const alone = Object.keys(prediction.views).length === 1;
  return [
    flag("ood", "Out of distribution", prediction.ood, prediction.ood_score, calibration.ood_rate,
      `${rarity(prediction.ood_score)} look this strange.`),
    flag("conflict", "Conflict", prediction.conflict, prediction.conflict_score, calibration.conflict_rate,
      alone ? "One view has none to disagree with." : `${rarity(prediction.conflict_score)} disagree this much.`),
  ];
}

// A score is -log10 of a share. Beyond the calibration rows it only ranks, so no odds are claimed.
function rarity(score) {
  if (score > 2) return "Under 1% of familiar rows";
  return `${Math.round(100 * 10 ** -Math.max(score, 0))}% of familiar rows`;
}

function flag(id, title, raised, score, rate, meaning) {
  const threshold = -Math.log10(rate);
  return element(raised ? "div.fact.raised" : "div.fact", { id },
    element("h3", {}, title, element(raised ? "span.badge.bad" : "span.badge.good", {}, raised ? "yes" : "no")),
    element("div.track.gauge", { "aria-hidden": true },
      element("div.bar", { style: { width: cssShare(score / threshold / 2) } })),
    element("p.note", {}, `${meaning} Score ${score.toFixed(2)}; the limit is ${threshold.toFixed(2)}.`));
}

function uncertainty({ uncertainty: total, variance_parts: parts }) {
  const figure = (value) => String(Number(value.toPrecision(2)));
  return element("div.fact.wide", { id: "uncertainty" },
    element("h3", {}, "Uncertainty", element("span.badge", {}, figure(total))),
    element("p.note", {},
      "How unsure the model is of its probabilities: the sum of their variances.",
      parts && ` Of it, ${figure(parts.reducible)} could shrink with more training data, and ` +
        `${figure(parts.irreducible)} could not. Overlap of the classes adds ${figure(parts.data)}.`));
}
