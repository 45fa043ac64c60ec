// The page at /drift: the training rows against the latest traffic, for the columns that moved.

import { call, chooseModel, modelPath, rememberModel } from "./api.js";
import { byId, cssShare, element, fill, percent, showError } from "./dom.js";

const WATCH_MILLISECONDS = 5000;
const MOST_PLOTS = 24;
const FEWEST_ROWS = 20;
const count = (number, noun) => `${number.toLocaleString("en")} ${noun}${number === 1 ? "" : "s"}`;

function column({ view, feature, change, plot }) {
  const tallest = Math.max(...plot.training, ...plot.recent);
  const bar = (share) => element("td", {},
    element("div", {}, element("span.bar", { style: { width: cssShare(share / tallest) } }), percent(share)));
  return element("section.card", {},
    element("h3", {}, element("bdi", {}, view === null ? "Predicted classes" : feature === null ? view : `${view}.${feature}`)),
    element("p", {}, change),
    element("table", {},
      element("thead", {}, element("tr", {}, ["Value", "Training", "Recent"].map((name) => element("th", { scope: "col" }, name)))),
      element("tbody", {}, plot.bins.map((name, bin) =>
        element("tr", {}, element("th", { scope: "row" }, element("bdi", {}, name)), bar(plot.training[bin]), bar(plot.recent[bin]))))));
}

function show({ rows, columns, classes, accuracy }) {
  const moved = columns.filter(({ drifted }) => drifted);
  const causes = [moved.length > 0 && count(moved.length, "column"), classes.drifted && "the mix of predicted classes"].filter(Boolean);
  const [tone, text] = causes.length ? ["bad", `Drift in the latest ${count(rows, "row")}: ${causes.join(" and ")}.`]
    : rows < FEWEST_ROWS ? ["warn", `Too little traffic to judge: ${count(rows, "row")} so far.`]
    : ["good", `No drift in the latest ${count(rows, "row")}.`];
  const more = moved.length > MOST_PLOTS ? ` The ${MOST_PLOTS} that moved most are shown.` : "";
  Object.assign(byId("verdict"), { className: tone, textContent: text + more });
  const figure = (id, share, note) =>
    fill(byId(id), element("p.figure", {}, share === null ? "Not known" : percent(share)), element("p.note", {}, note));
  figure("expected", accuracy.expected, "The mean probability that the model gave its latest labels. Under drift it can be far too high.");
  figure("measured", accuracy.measured, accuracy.interval
    ? `Between ${accuracy.interval.map(percent).join(" and ")} (95% interval), from ${count(accuracy.labelled_rows, "labelled row")} of this version. A higher --capture-share narrows it.`
    : "It needs a store, and labels for all rows or for the random draw.");
  fill(byId("columns"), [...moved.slice(0, MOST_PLOTS), ...(classes.drifted ? [classes] : [])].map(column));
}

async function refresh() {
  let failure = "";
  try {
    const name = byId("model").value || await chooseModel();
    rememberModel(name);
    const report = await call(`${modelPath(name)}/drift?details=true`);
    if (name !== byId("model").value) return;
    show(report);
  } catch (error) {
    failure = error.message;
  }
  showError(failure);
  byId("main").hidden = Boolean(failure);
}

byId("model").onchange = refresh;
for (;;) {
  if (!document.hidden) await refresh();
  await new Promise((resolve) => setTimeout(resolve, WATCH_MILLISECONDS));
}
