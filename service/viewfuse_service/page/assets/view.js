// The card of one view: its switch, value and noise, and its part in the answer.

import { cssShare, element, fill, percent } from "./dom.js";
import { editorFor } from "./editors.js";
import { generator } from "./noise.js";

export class ViewCard {
  #value = null;
  #typed = null;

  constructor(spec, position, onChange, parse) {
    this.parse = parse;
    this.name = spec.name;
    this.position = position;
    const change = (value, typed) => {
      [this.#value, this.#typed, this.toggle.checked] = [value, typed, true];
      onChange();
    };
    this.editor = editorFor(spec, (value) => change(value, null), (typed) => change(this.#value, typed));
    const { size, preview, controls, title } = this.editor;
    this.toggle = element("input", { type: "checkbox", role: "switch", onchange: onChange });
    this.slider = element("input", {
      type: "range", min: 0, max: 1, step: 0.02, value: 0, oninput: onChange,
      "aria-label": `Noise on ${spec.name}`,
      title: "1 is noise as wide as the training range, or every letter and category redrawn",
    });
    this.level = element("span");
    this.outcome = element("span.outcome");
    this.weight = element("div.meter.weight");
    this.node = element("div.card.view", { role: "group", "aria-label": spec.name },
      element("div.row", {},
        element("label.switch", {}, this.toggle, element("bdi", {}, spec.name)),
        element("span.note", {}, size),
        this.outcome),
      element("div.body", {}, preview, element("div", {},
        element("div.meter", {}, element("span", {}, "Noise"), this.slider, this.level),
        this.weight)),
      title ? element("details", {}, element("summary", {}, title), controls) : controls);
  }

  /** Start again from `instance`. A view that it lacks is switched off, and keeps what it had. */
  load(instance) {
    const value = Object.hasOwn(instance, this.name) ? instance[this.name] : null;
    this.toggle.checked = value != null;
    this.slider.value = 0;
    if (value == null) return;
    [this.#value, this.#typed] = [value, null];
    this.editor.load(value);
  }

  /** The value to send, or undefined if the view is off. Text that cannot be read fails each time. */
  async read() {
    const level = this.slider.valueAsNumber;
    this.level.textContent = level.toFixed(2);
    this.node.classList.toggle("off", !this.toggle.checked);
    const typed = this.#typed;
    if (typed && this.toggle.checked) {
      const instance = await this.parse(typed);
      if (!Object.hasOwn(instance, this.name) || instance[this.name] === null) return undefined;
      if (typed === this.#typed) [this.#value, this.#typed] = [instance[this.name], null];
    }
    const value = await this.editor.noisy(this.#value, level, generator(this.position));
    return this.toggle.checked ? value : undefined;
  }

  show({ views, view_weights: weights, label }) {
    const own = Object.hasOwn(views, this.name) && views[this.name];
    this.node.classList.toggle("strange", Boolean(own.ood));
    fill(this.outcome,
      own.ood && element("span.badge.bad", { title: `OOD score ${own.ood_score.toFixed(2)}` }, "unfamiliar"),
      own.conflict && element("span.badge.bad", {}, "contradicts the rest"),
      element(own && own.label !== label ? "span.badge.warn" : "span.badge", {},
        own ? ["says ", element("bdi", {}, String(own.label))] : "missing"));
    fill(this.weight,
      element("span", {}, "Weight"),
      element("div.track", {}, element("div.bar", { style: { width: cssShare(weights[this.name]) } })),
      element("span", {}, percent(weights[this.name])));
  }
}
