// The page at /: keeps the answer on the screen in step with the controls.

import { showAnswer, summarise } from "./answer.js";
import { call, modelPath } from "./api.js";
import { byId, element, fill, showError } from "./dom.js";
import { parseRow } from "./paste.js";
import { ViewCard } from "./view.js";

let model;
let cards = [];
let running = false;
let outdated = false;

const ask = (name, instance) => call(`${modelPath(name)}:predict`, { instances: [instance] });
const guarded = (action) => (event) => action(event).catch((error) => showError(error.message));

async function start() {
  const names = (await call("v1/models")).models.map(({ name }) => name);
  if (names.length === 0) throw new Error("The server has no model yet. Reload this page when it has.");
  fill(byId("model"), names.map((value) => element("option", { value }, value)));
  const asked = new URLSearchParams(location.search).get("model");
  byId("model").value = names.includes(asked) ? asked : names[0];
  byId("picker").hidden = false;
  await pickModel();
}

async function pickModel() {
  const name = byId("model").value;
  byId("main").hidden = true;
  const described = await call(modelPath(name));
  if (name !== byId("model").value) return;
  model = described;
  history.replaceState(null, "", `?${new URLSearchParams({ model: name })}`);
  cards = model.views.map((spec, position) => new ViewCard(spec, position, refresh));
  fill(byId("views"), cards.map((card) => card.node));
  fill(byId("result"));
  byId("main").hidden = false;
  loadExample();
}

const loadExample = () => load(model.example.instances[0]);

function load(instance) {
  for (const card of cards) card.load(Object.hasOwn(instance, card.name) ? instance[card.name] : null);
  refresh();
}

/** One request is in flight at a time, and the last one is for the controls as they stand. */
async function refresh() {
  outdated = true;
  if (running) return;
  running = true;
  byId("answer").ariaBusy = true;
  while (outdated) {
    outdated = false;
    await predict().catch((error) => {
      // An answer to other input must not pass for this one's.
      byId("main").classList.add("stale");
      fill(byId("summary"));
      fill(byId("response"));
      showError(error.message);
    });
  }
  running = false;
  byId("answer").ariaBusy = false;
}

async function predict() {
  const asked = model;
  const values = await Promise.all(cards.map(async (card) => [card.name, await card.read()]));
  const instance = Object.fromEntries(values);
  if (values.every(([, value]) => value === undefined)) throw new Error("Switch on at least one view.");
  const request = JSON.stringify({ instances: [instance] });
  byId("request").textContent = `POST /${modelPath(asked.name)}:predict\n\n${request}`;
  const response = await ask(asked.name, instance);
  if (asked !== model) return;
  if (response.version !== model.version) await followReload();
  show(response);
}

/** The artifact was replaced. The controls stay as they are unless its views changed. */
async function followReload() {
  const current = await call(modelPath(model.name));
  const layout = ({ views }) => JSON.stringify(views.map(({ low, high, fill, ...rest }) => rest));
  if (current.name !== model.name) return;
  if (layout(current) !== layout(model)) throw new Error("The model's views have changed. Reload this page.");
  model = current;
}

function show(response) {
  const [prediction] = response.predictions;
  showError("");
  byId("main").classList.remove("stale");
  byId("about").textContent = `${model.method.toUpperCase()} · version ${response.version} · ${model.device}`;
  showAnswer(byId("result"), model, response.classes, prediction);
  for (const card of cards) card.show(prediction);
  const { tone, text } = summarise(prediction);
  Object.assign(byId("summary"), { className: tone, textContent: text });
  byId("response").textContent = JSON.stringify(response, null, 2);
}

function showPaste(open) {
  byId("paste").hidden = !open;
  byId("paste-toggle").ariaExpanded = open;
  byId(open ? "pasted" : "paste-toggle").focus();
}

byId("model").onchange = guarded(pickModel);
byId("example").onclick = loadExample;
byId("paste-toggle").onclick = () => showPaste(byId("paste").hidden);
byId("paste").onsubmit = guarded(async (event) => {
  event.preventDefault();
  const instance = parseRow(byId("pasted").value, model.views);
  // The controls only take a row that the server has accepted.
  await ask(model.name, instance);
  showPaste(false);
  load(instance);
});
guarded(start)();
