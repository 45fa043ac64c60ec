// The page on which people label stored rows, one at a time.

import { call, modelPath, send } from "./api.js";
import { Choices } from "./choices.js";
import { byId, element, fill, showError } from "./dom.js";
import { describeAnswer, describeViews } from "./stored.js";

// The server keeps these rows from other reviewers for five minutes, which is time enough for ten.
const PAGE_ROWS = 10;
const REVIEWER = "viewfuse-reviewer";
const search = byId("search");
const choices = new Choices(search, byId("classes"), (choice) => act(() => label(choice)));
const reviewer = sessionStorage.getItem(REVIEWER) ?? crypto.getRandomValues(new Uint32Array(3)).join("-");
sessionStorage.setItem(REVIEWER, reviewer);

let model, waiting, next, skipped, newClasses, done, busy = false;

/** One step at a time, so that a second key press cannot land on a row that nobody has seen. */
async function act(step) {
  if (busy) return;
  busy = true;
  byId("main").setAttribute("aria-busy", true);
  try {
    await step();
    showError("");
  } catch (error) {
    showError(error.message.replace(/^labels\.0\.label/, "Not saved"));
  }
  busy = false;
  byId("main").setAttribute("aria-busy", false);
}

async function start() {
  const names = (await call("v1/models")).models.map(({ name }) => name);
  const asked = new URLSearchParams(location.search).get("model") ?? names[0];
  fill(byId("model"), names.map((name) => element("option", { value: name }, name)));
  byId("model").value = asked;
  byId("picker").hidden = false;
  if (!names.length) throw new Error("The server has no model yet.");
  await open(asked);
}

async function open(name) {
  [waiting, next, skipped, done] = [[], null, 0, []];
  [byId("main").hidden, byId("undo").hidden] = [true, true];
  say("");
  model = { name };
  history.replaceState(null, "", `?${new URLSearchParams({ model: name })}`);
  await show();
}

async function fetchRows() {
  // Starting afresh lets in the rows that came meanwhile, but would bring back the skipped ones.
  if (skipped && !next) return;
  model = await call(modelPath(model.name));
  const query = { limit: PAGE_ROWS, reviewer, order: byId("order").value, ...(skipped && { next }) };
  const page = await call(`${modelPath(model.name)}/rows?${new URLSearchParams(query)}`);
  [waiting, next, newClasses] = [page.rows, page.next, page.new_classes];
}

async function show() {
  try {
    if (!waiting.length) await fetchRows();
  } finally {
    draw();
  }
}

function draw() {
  const [row] = waiting;
  [byId("main").hidden, byId("empty").hidden, byId("undo").hidden] = [!row, Boolean(row), !done.length];
  if (!row) {
    fill(byId("empty-text"), "There is no row to show.", skipped > 0 && ` You skipped ${skipped}.`);
    return byId("again").focus();
  }
  fill(byId("reasons"), describeAnswer(row, model.version));
  fill(byId("views"), describeViews(row, model));
  const { label: answer, probabilities } = row.prediction;
  choices.offer(model.classes, newClasses, answer, row.version === model.version ? probabilities : null);
  // A phone has no room for the header, the row and the classes together.
  scrollTo(0, matchMedia("(width < 52rem)").matches ? document.querySelector("header").offsetHeight : 0);
  // On a phone, focus would open the keyboard over the row.
  if (!matchMedia("(pointer: coarse)").matches) search.focus({ preventScroll: true });
}

const say = (...parts) => fill(byId("status"), parts);
const feedback = (entry) => call(`${modelPath(model.name)}:feedback`, { labels: [entry] });

async function label({ label: name, isNew, typed }) {
  const { stored } = await feedback({ id: waiting[0].id, label: name, new_class: Boolean(isNew) });
  const row = waiting.shift();
  if (stored) {
    done.push({ row, labelled: true });
    if (typed) newClasses.push(name);
    const count = done.filter(({ labelled }) => labelled).length;
    say("Saved ", element("bdi", {}, String(name)), `. You have labelled ${count}.`);
  } else say("That row has left the store, so its label was not saved.");
  await show();
}

async function skip() {
  done.push({ row: waiting.shift(), labelled: false });
  skipped += 1;
  say("Skipped a row.");
  await show();
}

async function undo() {
  if (!done.length) return;
  const { row, labelled } = done.at(-1);
  if (labelled) await feedback({ id: row.id, label: null });
  else skipped -= 1;
  done.pop();
  waiting = [row, ...waiting.filter(({ id }) => id !== row.id)];
  say(labelled ? "Took the label back." : "Back at the skipped row.");
  draw();
}

async function forget() {
  if (!confirm("Delete this row from the store? That cannot be undone.")) return;
  const path = `${modelPath(model.name)}/rows/${encodeURIComponent(waiting[0].id)}`;
  const { ok, status } = await send(path, { method: "DELETE" });
  if (!ok && status !== 404) throw new Error(`The row was not deleted: the server answered with status ${status}.`);
  waiting.shift();
  say("Deleted a row.");
  await show();
}

addEventListener("keydown", (event) => {
  const { key, target, repeat } = event;
  const elsewhere = target !== search && target.closest("input, select, .text");
  if (!waiting || elsewhere || event.isComposing || event.altKey || event.ctrlKey || event.metaKey) return;
  const onRow = waiting.length > 0;
  if (key === "ArrowLeft" && !search.value) repeat || act(undo);
  else if (key === "ArrowRight" && onRow && !search.value) repeat || act(skip);
  else if (key === "Enter" && onRow && !target.closest("a, button, summary")) repeat || choices.pick();
  else if ((key === "ArrowDown" || key === "ArrowUp") && onRow) choices.move(key === "ArrowDown" ? 1 : -1);
  else {
    if (onRow && key.length === 1 && key !== " ") search.focus();
    return;
  }
  event.preventDefault();
});
for (const [id, step] of Object.entries({ skip, undo, forget })) byId(id).onclick = () => act(step);
byId("again").onclick = () => act(() => ((skipped = 0), (done = done.filter(({ labelled }) => labelled)), show()));
byId("model").onchange = byId("order").onchange = () => act(() => open(byId("model").value));
act(start);
