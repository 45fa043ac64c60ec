// The page on which people label stored rows, one at a time.

import { call, chooseModel, modelPath, rememberModel, send } from "./api.js";
import { Choices } from "./choices.js";
import { byId, element, fill, showError } from "./dom.js";
import { labelledList } from "./labelled.js";
import { describeAnswer, describeViews } from "./stored.js";

// The server keeps these rows from other reviewers for five minutes, which is time enough for ten.
const PAGE_ROWS = 10;
const DOUBLE_PRESS_MILLISECONDS = 400;
const search = byId("search");
const choices = new Choices(search, byId("classes"), (choice) => act(() => label(choice), DOUBLE_PRESS_MILLISECONDS));
const listLabelled = labelledList(() => model.name, (row) => act(() => correct(row)));
// A duplicated tab would inherit a stored name, and with it the same rows.
const reviewer = crypto.getRandomValues(new Uint32Array(3)).join("-");

let model, waiting, next, skipped, newClasses, remaining, saved, busy = false;
let done; // The steps that Undo can take back: skips, and before them at most one label.

/** One step at a time, so that a second key press cannot land on a row that nobody has seen. */
async function act(step, leastMilliseconds = 0) {
  if (busy) return;
  busy = true;
  byId("main").setAttribute("aria-busy", true);
  // Whoever has typed since is not pressing twice.
  const pause = new Promise((resolve) => setTimeout((search.oninput = resolve), leastMilliseconds));
  try {
    await step();
    showError("");
  } catch (error) {
    showError(error.message.replace(/^labels\.0\.label/, "Not saved"));
  }
  await pause;
  busy = false;
  byId("main").setAttribute("aria-busy", false);
}

async function open(name) {
  [waiting, next, skipped, done, saved, remaining] = [[], null, 0, [], 0, null];
  [byId("main").hidden, byId("undo").hidden] = [true, true];
  say("");
  model = { name };
  rememberModel(name);
  await show();
}

async function fetchRows() {
  // Starting afresh lets in the rows that came meanwhile, but would bring back the skipped ones.
  if (skipped && !next) return;
  model = await call(modelPath(model.name));
  const query = { limit: PAGE_ROWS, order: byId("order").value, ...(skipped && { next }) };
  const list = (more) => call(`${modelPath(model.name)}/rows?${new URLSearchParams({ ...query, ...more })}`);
  let page = await list({ reviewer });
  // The last rows may be held for a tab that has been closed.
  if (!page.rows.length && page.remaining && !skipped) page = await list({});
  [waiting, next, newClasses, remaining] = [page.rows, page.next, page.new_classes, page.remaining];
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
  fill(byId("remaining"), remaining !== null && `${remaining.toLocaleString("en")}${remaining >= 10000 ? " or more" : ""} without a label`);
  listLabelled();
  [byId("main").hidden, byId("empty").hidden, byId("undo").hidden] = [!row, Boolean(row), !done.length];
  if (!row) {
    fill(byId("empty-text"), "There is no row to show.", skipped > 0 && ` You skipped ${skipped}.`);
    return byId("again").focus();
  }
  fill(byId("reasons"), describeAnswer(row, model.version));
  fill(byId("views"), describeViews(row, model));
  const { label: answer, probabilities } = row.prediction;
  choices.offer(model.classes, newClasses, row.label ?? answer, row.version === model.version ? probabilities : null);
  // A phone has no room for the header, the row and the classes together.
  scrollTo(0, matchMedia("(width < 52rem)").matches ? document.querySelector("header").offsetHeight : 0);
  // On a phone, focus would open the keyboard over the row.
  if (!matchMedia("(pointer: coarse)").matches) search.focus({ preventScroll: true });
}

const say = (...parts) => fill(byId("status"), parts);
const named = (label) => element("bdi", {}, String(label));

/** Change a row's label, unless someone else has given another. Then `row` gets that one. */
async function store(row, label, isNew = false) {
  const entry = { id: row.id, row: row.row, label, replaces: row.label, new_class: isNew };
  const { stored, conflicts } = await call(`${modelPath(model.name)}:feedback`, { labels: [entry] });
  const now = conflicts ? conflicts[0].label : label;
  remaining = Math.max(remaining + (now === null) - (row.label === null), 0);
  row.label = now;
  if (conflicts) say(now === label ? "Someone else has given that row the same label, " : "Not saved: someone else has labelled this row ", named(now), ".");
  else if (!stored) say("That row has left the store, so its label was not saved.");
  return { stored, conflicts };
}

async function label({ label: name, isNew, typed }) {
  const [[row], text] = [waiting, search.value];
  const before = row.label;
  // What is typed from here on is for the next row.
  choices.type("");
  const { stored, conflicts } = await store(row, name, isNew).catch((error) => {
    choices.type(text);
    throw error;
  });
  if (conflicts && row.label !== name) choices.type("");
  else waiting.shift();
  done = [];
  if (stored) {
    done = [{ row, before, labelled: true }];
    if (typed) newClasses.push(name);
    say("Saved ", named(name), `. You have labelled ${(saved += before === null)}.`);
  }
  await show();
}

async function skip() {
  const row = waiting.shift();
  done.push({ row });
  skipped += row.label === null;
  choices.type("");
  say(row.label === null ? "Skipped a row." : "Kept the label.");
  await show();
}

async function undo() {
  if (!done.length) return;
  const { row, before, labelled } = done.at(-1);
  if (!labelled) {
    skipped -= row.label === null;
    say("Back at the skipped row.");
  } else if ((await store(row, before, true)).stored) {
    saved -= before === null;
    say("Took the label back.");
  }
  done.pop();
  bringForward(row);
}

function correct(row) {
  say("");
  bringForward(row);
}

function bringForward(row) {
  waiting = [row, ...waiting.filter((other) => other.row !== row.row && other.label === null)];
  choices.type("");
  draw();
}

async function forget() {
  if (!confirm("Delete this row from the store? That cannot be undone.")) return;
  const path = `${modelPath(model.name)}/rows/${encodeURIComponent(waiting[0].id)}?row=${waiting[0].row}`;
  const { ok, status } = await send(path, { method: "DELETE" });
  if (!ok && status !== 404) throw new Error(`The row was not deleted: the server answered with status ${status}.`);
  remaining -= waiting.shift().label === null;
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
for (const [id, step] of Object.entries({ skip, undo, forget })) byId(id).onclick = ({ detail }) => detail > 1 || act(step);
byId("again").onclick = () => act(() => ((skipped = 0), (done = done.filter(({ labelled }) => labelled)), show()));
byId("model").onchange = byId("order").onchange = () => act(() => open(byId("model").value));
act(async () => open(await chooseModel()));
