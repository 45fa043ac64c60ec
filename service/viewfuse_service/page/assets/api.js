// Calls to the server. Paths are relative, so the pages work behind a proxy's path prefix.

import { byId, element, fill, showError } from "./dom.js";

const KEY = "viewfuse-api-key";
let keyGiven = null;

/** The response to a request. On a 401 it asks for the API key, and tries again. */
export async function send(path, options = {}) {
  for (;;) {
    const key = sessionStorage.getItem(KEY);
    const headers = { ...options.headers, ...(key && { Authorization: `Bearer ${asBytes(key)}` }) };
    const response = await fetch(path, { ...options, headers }).catch(() => {
      throw new Error("The server cannot be reached.");
    });
    if (response.status !== 401) return response;
    if (key) showError("The server refused that API key.");
    sessionStorage.removeItem(KEY);
    await (keyGiven ??= askForKey());
  }
}

/** The JSON answer to a GET, or to a POST of `body`. An error carries the server's message. */
export async function call(path, body) {
  const post = { method: "POST", headers: { "Content-Type": "application/json" } };
  const response = await send(path, body && { ...post, body: JSON.stringify(body) });
  const answer = await response.text().then(parse).catch(() => null);
  if (response.ok && answer) return answer;
  const message = answer?.error ?? `The server answered with status ${response.status}.`;
  throw Object.assign(new Error(message), { code: answer?.code });
}

export const modelPath = (name) => `v1/models/${encodeURIComponent(name)}`;

/** Fill the list of models. Gives the one that the address names, or else the first. */
export async function chooseModel() {
  const names = (await call("v1/models")).models.map(({ name }) => name);
  const asked = new URLSearchParams(location.search).get("model") ?? names[0];
  fill(byId("model"), names.map((name) => element("option", { value: name }, name)));
  byId("model").value = asked;
  byId("picker").hidden = false;
  if (!names.length) throw new Error("The server has no model yet.");
  return asked;
}

/** Put the model in the page's address, and in its links to the other pages. */
export function rememberModel(name) {
  const query = `?${new URLSearchParams({ model: name })}`;
  history.replaceState(null, "", query);
  for (const link of document.querySelectorAll("nav a")) link.search = query;
}

// JavaScript rounds a 64-bit id, to what may be another row's. The server takes the digits as text too.
const parse = (text) => JSON.parse(text, (_, value, { source } = {}) =>
  (!Number.isSafeInteger(value) && /^-?\d+$/.test(source) ? source : value));

// A header holds bytes, which fetch takes as Latin-1 characters.
const asBytes = (text) => String.fromCharCode(...new TextEncoder().encode(text));

function askForKey() {
  const [form, field] = [byId("key-form"), byId("key")];
  form.hidden = false;
  field.focus();
  return new Promise((resolve) => {
    form.onsubmit = (event) => {
      event.preventDefault();
      sessionStorage.setItem(KEY, field.value.trim());
      form.reset();
      form.hidden = true;
      keyGiven = null;
      showError("");
      resolve();
    };
  });
}
