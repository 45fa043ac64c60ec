// Files that a person picks, and those that a request holds as {"b64": …}.

import { element, showError } from "./dom.js";

/** `onFile` takes the file, and returns a promise. */
export function filePicker(label, accept, onFile) {
  const picker = element("input", {
    type: "file",
    accept,
    "aria-label": label,
    onchange: () => picker.files[0] && onFile(picker.files[0]).catch(() => showError("That file cannot be read.")),
  });
  return picker;
}

export function readBase64(file) {
  return new Promise((resolve, onerror) => {
    const reader = new FileReader();
    Object.assign(reader, { onerror, onload: () => resolve({ b64: reader.result.split(",")[1] ?? "" }) });
    reader.readAsDataURL(file);
  });
}

export function bytesOf({ b64 }) {
  const plain = b64.split(",").pop().replaceAll("-", "+").replaceAll("_", "/");
  return Uint8Array.from(atob(plain), (byte) => byte.charCodeAt(0));
}
