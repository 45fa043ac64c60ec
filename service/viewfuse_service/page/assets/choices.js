// The list of classes to label with. Typing narrows it, and the arrow keys move through it.

import { element, fill, percent } from "./dom.js";

const MOST_SHOWN = 100;
const fold = (text) => String(text).trim().replace(/\s+/g, " ").toLowerCase();
const unaccented = (text) => fold(text).normalize("NFD").replace(/\p{Diacritic}/gu, "");

export class Choices {
  #all = [];
  #shown = [];
  #chosen = -1;

  constructor(field, list, onPick) {
    Object.assign(this, { field, list, onPick });
    field.addEventListener("input", () => this.#narrow());
  }

  /** `first` is the row's label, or else the model's answer. `chances` is null for a row that another version answered. */
  offer(classes, newClasses, first, chances) {
    const known = classes.map((label, index) => ({ label, chance: chances?.[index] }));
    const added = newClasses.filter((label) => !classes.includes(label));
    this.#all = [...known, ...added.map((label) => ({ label, isNew: true }))];
    this.#all.sort((a, b) => (b.label === first) - (a.label === first) || (b.chance ?? 0) - (a.chance ?? 0));
    this.#narrow();
  }

  type(text) {
    this.field.value = text;
    this.#narrow();
  }

  move(step) {
    this.#choose(Math.min(Math.max(this.#chosen + step, 0), this.#shown.length - 1));
  }

  pick() {
    if (this.#chosen >= 0) this.onPick(this.#shown[this.#chosen]);
  }

  #narrow() {
    const typed = fold(this.field.value);
    const rank = ({ label }) => (fold(label) === typed ? 0 : unaccented(label).startsWith(unaccented(typed)) ? 1 : 2);
    const fitting = this.#all.filter(({ label }) => unaccented(label).includes(unaccented(typed)));
    this.#shown = fitting.sort((a, b) => rank(a) - rank(b)).slice(0, MOST_SHOWN);
    if (typed && !fitting.some((choice) => rank(choice) === 0)) {
      this.#shown.push({ label: this.field.value.trim(), isNew: true, typed: true });
    }
    fill(this.list, this.#shown.map((choice, index) =>
      element("li", { id: `class-${index}`, role: "option", onclick: ({ detail }) => detail > 1 || this.onPick(choice) },
        element("bdi", {}, String(choice.label)),
        element("span", {}, choice.typed ? "add as a new class" : choice.isNew ? "new" : choice.chance >= 0 && percent(choice.chance)))));
    // A slip of the finger and Enter must not make a class, so a new one takes an arrow key too.
    this.#choose(fitting.length ? 0 : -1);
  }

  #choose(index) {
    this.#chosen = index;
    const items = [...this.list.children];
    items.forEach((item, position) => item.setAttribute("aria-selected", position === index));
    this.field.setAttribute("aria-activedescendant", items[index]?.id ?? "");
    // Only the list scrolls, since on a phone the row lies above it and must stay in sight.
    if (!items[index]) return;
    const [box, item] = [this.list, items[index]].map((node) => node.getBoundingClientRect());
    this.list.scrollTop += Math.min(item.top - box.top, 0) + Math.max(item.bottom - box.bottom, 0);
  }
}
