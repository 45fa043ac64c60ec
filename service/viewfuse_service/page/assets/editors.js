// What differs between kinds of view. Each editor has:
//   size       a few words on the view's shape
//   preview    an element that shows what is sent
//   controls   elements for changing the value, folded away under `title` where there is one
//   load       (value) => shows a value in the controls
//   noisy      (value, level, random) => the value to send, which it also draws in `preview`

import { element, fill, shape } from "./dom.js";
import { bytesOf, filePicker, readBase64 } from "./files.js";
import { addPixelNoise, noisyText, noisyVector } from "./noise.js";
import { signalEditor, soundEditor } from "./recordings.js";

const FIELDS_SHOWN = 24;

/** `onEdit` takes a new value, and `onText` a vector as it was typed, for the server to read. */
export function editorFor(spec, onEdit, onText) {
  if (spec.kind === "vector") return vectorEditor(spec, onText);
  if (spec.kind === "signal") return signalEditor(spec, onText);
  return { image: imageEditor, text: textEditor, sound: soundEditor }[spec.kind](spec, onEdit);
}

function vectorEditor(spec, onText) {
  const hasFields = spec.width <= FIELDS_SHOWN || Object.keys(spec.kinds ?? {}).length > 0;
  const { preview, draw } = profile(spec);
  return {
    ...(hasFields ? fields : numberBox)(spec, onText),
    size: spec.width === 1 ? "1 feature" : `${spec.width} features`,
    title: "Edit values",
    preview,
    noisy(value, level, random) {
      const sent = noisyVector(spec, inOrder(spec, value), level, random);
      draw(sent);
      return Array.isArray(value) ? sent : Object.fromEntries(sent.map((cell, column) => [nameOf(spec, column), cell]));
    },
  };
}

const nameOf = (spec, column) => spec.features?.[column] ?? column;

/** A view with an unknown category comes by name, since a list can have only known ones. */
const inOrder = (spec, value) =>
  Array.isArray(value) ? value : Array.from({ length: spec.width }, (_, column) => value[nameOf(spec, column)]);

function fields(spec, onText) {
  const cells = () => inputs.map((input, column) => [nameOf(spec, column), input.value]);
  const oninput = () => onText({ text: JSON.stringify({ [spec.name]: Object.fromEntries(cells().map(typed)) }) });
  // A cell that was not touched goes as the number it is, whatever the model's decimal mark.
  let loaded = [];
  const typed = ([name, text], column) => [name, text === String(loaded[column]) ? loaded[column] : text];
  const inputs = Array.from({ length: spec.width }, (_, column) => {
    const options = spec.categories?.[column]?.map((value) => element("option", { value }, value));
    return options ? element("select", { oninput }, options) : element("input", { type: "text", oninput });
  });
  const labelled = inputs.map((input, column) =>
    element("label", {}, spec.features?.[column] ?? `feature ${column}`, input));
  return {
    controls: element("div.fields", {}, labelled),
    load: (values) => (loaded = inOrder(spec, values)).forEach((cell, column) => {
      const input = inputs[column];
      const value = String(cell ?? "");
      if (input.options && ![...input.options].some((option) => option.value === value)) {
        input.append(element("option", { value }, value));
      }
      input.value = value;
    }),
  };
}

function numberBox(spec, onText) {
  const box = element("textarea", {
    rows: 4,
    spellcheck: false,
    "aria-label": `Values of ${spec.name}`,
    oninput: () => onText({ text: box.value, view: spec.name }),
  });
  return { controls: box, load: (values) => (box.value = values.join(", ")) };
}

/** A line through the features, over a band that is each one's training range. */
export function profile(spec) {
  const line = shape("path", {});
  const preview = fill(
    shape("svg", { class: "profile", viewBox: "0 -0.45 1 1.9", preserveAspectRatio: "none", role: "img" }),
    fill(shape("title", {}), "The features sent. The band is their training range."),
    shape("rect", { width: 1, height: 1 }),
    line,
  );
  const height = (value, column) => {
    const categories = spec.categories?.[column];
    if (categories?.includes(value)) return (categories.indexOf(value) + 0.5) / categories.length;
    if (typeof value !== "number") return 0.5;
    const share = (value - spec.low?.[column]) / (spec.high?.[column] - spec.low?.[column]);
    return Math.min(Math.max(share || 0, -0.4), 1.4);
  };
  const draw = (values) => {
    const points = values.map((value, column) => `${(column + 0.5) / values.length} ${1 - height(value, column)}`);
    line.setAttribute("d", `M${points[0]}L${points.join("L")}`);
  };
  return { preview, draw };
}

function textEditor(spec, onEdit) {
  const box = element("textarea", { rows: 2, "aria-label": `Text of ${spec.name}`, oninput: () => onEdit(box.value) });
  const sent = element("p.note", { hidden: "" });
  return {
    size: "text",
    preview: element("div", {}, box, sent),
    load: (text) => (box.value = text),
    noisy(text, level, random) {
      const noisy = noisyText(text, level, random);
      fill(sent, `Sent as: ${noisy}`).hidden = level === 0;
      return noisy;
    },
  };
}

function imageEditor(spec, onEdit) {
  const [height, width, channels] = spec.image_shape;
  const canvas = element("canvas.picture", { width, height, role: "img", "aria-label": `Image of ${spec.name}` });
  const context = canvas.getContext("2d", { willReadFrequently: true });
  const picker = filePicker(`Image file for ${spec.name}`,
    "image/png,image/jpeg,image/tiff,image/bmp,image/gif,image/webp", (file) => readBase64(file).then(onEdit));
  return {
    size: `${width} × ${height} image`,
    preview: canvas,
    controls: picker,
    load: () => (picker.value = ""),
    async noisy(image, level, random) {
      context.fillStyle = "white";
      context.fillRect(0, 0, width, height);
      // What the browser cannot draw is sent as it is, for the server to say what is wrong.
      const picture = await decodeImage(image).catch(() => null);
      if (picture) context.drawImage(picture, 0, 0, width, height);
      if (!picture || level === 0) return image;
      const pixels = context.getImageData(0, 0, width, height);
      addPixelNoise(pixels.data, level, random, channels === 1);
      context.putImageData(pixels, 0, 0);
      return { b64: canvas.toDataURL().split(",")[1] };
    },
  };
}

async function decodeImage(image) {
  if (Array.isArray(image)) return createImageBitmap(fromPixels(image));
  return createImageBitmap(new Blob([bytesOf(image)]));
}

function fromPixels(rows) {
  const scale = rows.flat(2).every(Number.isInteger) ? 1 : 255;
  const rgba = rows.flat().flatMap((pixel) => {
    const levels = [pixel].flat().map((level) => level * scale);
    const colour = levels.length < 3 ? Array(3).fill(levels[0]) : levels.slice(0, 3);
    return [...colour, levels.length % 2 ? 255 : levels.at(-1)];
  });
  return new ImageData(Uint8ClampedArray.from(rgba), rows[0].length);
}
