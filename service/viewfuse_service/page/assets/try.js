// The page at /: keeps the answer on the screen in step with the controls.

import { showAnswer, summarise } from "./answer.js";
import { call, modelPath, rememberModel } from "./api.js";
import { byId, element, fill, showError, showNotice } from "./dom.js";
import { ViewCard } from "./view.js";
import { showExplanation } from "./why.js";

const WATCH_MILLISECONDS = 3000;
const NAMES_SHOWN = 8;

let model;
let cards = [];
let running = false;
let outdated = false;

const guarded = (action) => (event) => action(event).catch(showFailure);

/** An answer to other input must not pass for this one's. */
function showFailure(error) {
  byId("main").classList.add("stale");
  fill(byId("summary"));
  fill(byId("response"));
  showError(error.message);
}

/** Keep the list of models, and the open one, in step with the server. */
async function follow() {
  const { models } = await call("v1/models");
  const names = models.map(({ name }) => name);
  const asked = new URLSearchParams(location.search).get("model") ?? names[0];
  const served = models.find(({ name }) => name === asked);
  const listed = served ? names : ["", ...names];
  // Rebuilding the list would close it under the pointer.
  if (JSON.stringify(listed) !== JSON.stringify([...byId("model").options].map(({ value }) => value))) {
    fill(byId("model"), listed.map((value) => element("option", value ? { value } : { value, disabled: "" }, value || "Choose…")));
    byId("model").value = served ? asked : "";
  }
  byId("picker").hidden = names.length === 0;
  if (served) {
    if (served.name !== model?.name || served.version !== model.version) await open(served.name);
    return;
  }
  model = undefined;
  byId("main").hidden = true;
  fill(byId("about"));
  showNotice("");
  showError(names.length ? `This server has no model “${asked}”. Choose one that it has.` : "The server has no model yet.");
}

const layout = ({ name, views }) => JSON.stringify([name, views.map(({ low, high, ...rest }) => rest)]);

/** Open a model, or a new version of the open one. The controls stay unless its views changed. */
async function open(name) {
  rememberModel(name);
  const described = await call(modelPath(name));
  const before = model;
  if (name !== byId("model").value || (before?.name === name && before.version === described.version)) return;
  model = described;
  const same = before && layout(before) === layout(model);
  if (!same) {
    cards = model.views.map((spec, position) => new ViewCard(spec, position, refresh, parse));
    fill(byId("views"), cards.map((card) => card.node));
    fill(byId("result"));
    fill(byId("explanation"));
    load(model.example.instances[0]);
  } else refresh();
  byId("main").hidden = false;
  const changes = same ? "" : " Its views have changed, so its example is shown.";
  showNotice(before?.name === name ? `The model was replaced by version ${model.version}.${changes}` : "");
}

function load(instance) {
  for (const card of cards) card.load(instance);
  refresh();
}

/** The server reads what was typed or pasted, by the rules by which it reads a file. */
async function parse(typed) {
  byId("answer").ariaBusy = true;
  try {
    const { instance, filled, notes } = await call(`${modelPath(model.name)}:parse`, typed);
    const more = filled.length > NAMES_SHOWN ? ` and ${filled.length - NAMES_SHOWN} more` : "";
    if (filled.length) notes.push(`empty or unknown: ${filled.slice(0, NAMES_SHOWN).join(", ")}${more}`);
    showNotice(notes.map((note) => `${note[0].toUpperCase()}${note.slice(1)}.`).join(" "));
    return instance;
  } finally {
    byId("answer").ariaBusy = running;
  }
}

/** One request is in flight at a time, and the last one is for the controls as they stand. */
async function refresh() {
  outdated = true;
  byId("explanation").classList.add("outdated");
  if (running) return;
  running = true;
  byId("answer").ariaBusy = true;
  while (outdated) {
    outdated = false;
    await predict().catch(showFailure);
  }
  running = false;
  byId("answer").ariaBusy = false;
}

async function predict() {
  const asked = model;
  if (!asked) return;
  const values = await Promise.all(cards.map(async (card) => [card.name, await card.read()]));
  const instance = Object.fromEntries(values);
  if (values.every(([, value]) => value === undefined)) throw new Error("Switch on at least one view.");
  const body = { instances: [instance], parameters: { trial: true } };
  byId("request").textContent = `POST /${modelPath(asked.name)}:predict\n\n${JSON.stringify({ instances: body.instances })}`;
  const response = await call(`${modelPath(asked.name)}:predict`, body).catch(async (error) => {
    // A replaced model may refuse the old one's views.
    if (error.code) await follow();
    if (asked === model) throw error;
  });
  if (asked !== model) return;
  if (response.version !== model.version) return open(model.name);
  show(response);
  // An explanation costs hundreds of predictions, so it waits until the controls are at rest.
  if (byId("why").open && !outdated) await explain(asked, instance);
}

/** A refused explanation leaves the answer standing. */
async function explain(asked, instance) {
  const node = byId("explanation");
  const found = await call(`${modelPath(asked.name)}:explain`, { instances: [instance] }).catch((error) => error);
  if (outdated || asked !== model) return;
  if (found instanceof Error) fill(node, element("p.error", {}, found.message));
  else if (found.version !== model.version) return open(model.name);
  else {
    const images = cards.filter((_, position) => model.views[position].kind === "image");
    showExplanation(node, found.explanations[0], new Map(images.map((card) => [card.name, card.editor.preview])));
  }
  node.classList.remove("outdated");
}

function show(response) {
  const [prediction] = response.predictions;
  showError("");
  byId("main").classList.remove("stale");
  byId("about").textContent = `${model.method.toUpperCase()} · version ${response.version} · ${model.device}`;
  showAnswer(byId("result"), model, response.classes, prediction);
  for (const card of cards) card.show(prediction);
  const { tone, text } = summarise(response.classes, prediction);
  Object.assign(byId("summary"), { className: tone, textContent: text });
  byId("response").textContent = JSON.stringify(response, null, 2);
}

function showPaste(open) {
  byId("paste").hidden = !open;
  byId("paste-toggle").ariaExpanded = open;
  byId(open ? "pasted" : "paste-toggle").focus();
}

byId("model").onchange = guarded(() => {
  byId("main").hidden = true;
  model = undefined;
  return open(byId("model").value);
});
byId("example").onclick = () => {
  showNotice("");
  load(model.example.instances[0]);
};
byId("why").ontoggle = () => byId("why").open && refresh();
byId("paste-toggle").onclick = () => showPaste(byId("paste").hidden);
byId("paste").onsubmit = guarded(async (event) => {
  event.preventDefault();
  const instance = await parse({ text: byId("pasted").value });
  showPaste(false);
  load(instance);
});

await guarded(follow)();
for (;;) {
  await new Promise((resolve) => setTimeout(resolve, WATCH_MILLISECONDS));
  // A server that is briefly away is reported by the next prediction, not over a true answer.
  if (!document.hidden) await follow().catch(() => {});
}
