// The page at /docs: the server's own OpenAPI document, with a form to send each request.

import { call, modelPath, send } from "./api.js";
import { byId, element, fill, showError } from "./dom.js";

const JSON_TYPE = "application/json";

const schemaName = (reference) => reference.split("/").pop();

/** Descriptions are Markdown, of which paragraphs and `code` are rendered. */
const prose = (text = "") =>
  text.split(/\n\s*\n/).filter(Boolean).map((paragraph) =>
    element("p", {}, paragraph.split("`").map((part, index) => (index % 2 ? element("code", {}, part) : part))));

function typeOf(schema = {}) {
  if (schema.$ref) return element("a", { href: `#${schemaName(schema.$ref)}` }, schemaName(schema.$ref));
  const choices = schema.anyOf ?? schema.oneOf ?? schema.allOf;
  if (choices) return choices.map((choice, index) => [index > 0 && " | ", typeOf(choice)]);
  if (schema.enum) return schema.enum.map((value) => JSON.stringify(value)).join(" | ");
  if (schema.type === "array") return ["[", typeOf(schema.items), "]"];
  if (schema.properties) {
    const fields = Object.entries(schema.properties);
    return ["{", fields.map(([name, field], index) => [index > 0 && ", ", `${name}: `, typeOf(field)]), "}"];
  }
  if (typeof schema.additionalProperties === "object") return ["{name: ", typeOf(schema.additionalProperties), "}"];
  return [schema.type ?? "any"].flat().join(" | ");
}

const table = (rows) =>
  element("table", {}, element("tbody", {}, rows.map(([name, type, description]) =>
    element("tr", {},
      element("th", { scope: "row" }, name),
      element("td", {}, type && element("code", {}, type), prose(description))))));

const bodyType = ({ content = {} }) => {
  const [[mediaType, { schema } = {}] = []] = Object.entries(content);
  return mediaType === JSON_TYPE ? typeOf(schema) : mediaType;
};

function operation(path, method, { summary, description, parameters = [], requestBody, responses }) {
  const rows = [
    ...parameters.map((given) => [given.name, [typeOf(given.schema), ` in ${given.in}`], given.description]),
    ...(requestBody ? [["body", bodyType(requestBody), requestBody.description]] : []),
    ...Object.entries(responses).map(([status, response]) => [status, bodyType(response), response.description]),
  ];
  const { form, prefill } = trial(path, method, parameters, requestBody);
  const node = element("details.card", { ontoggle: () => node.open && prefill().catch(({ message }) => showError(message)) },
    element("summary", {},
      element(`span.badge.${method}`, {}, method.toUpperCase()), " ",
      element("code", {}, path), " ",
      element("span.quiet", {}, summary)),
    prose(description), table(rows), form);
  return node;
}

function trial(path, method, parameters, requestBody) {
  const names = parameters.filter((given) => given.in === "path").map(({ name }) => name);
  const inputs = new Map(names.map((name) => [name, element("input", { type: "text", required: "" })]));
  const queries = new Map(parameters.filter((given) => given.in === "query").map(({ name, schema }) =>
    [name, element("input", { type: "text", placeholder: schema.default ?? "" })]));
  const body = requestBody && element("textarea", { rows: 5, spellcheck: false, "aria-label": "Request body" });
  const output = element("pre", { tabindex: 0, hidden: "", role: "status" });

  async function onsubmit(event) {
    event.preventDefault();
    await filling;
    const url = path.replace(/\{(\w+)\}/g, (_, name) => encodeURIComponent(inputs.get(name).value));
    const query = new URLSearchParams([...queries].filter(([, input]) => input.value).map(([name, input]) => [name, input.value]));
    const headers = body && { "Content-Type": JSON_TYPE };
    output.textContent = await send(`.${url}${query.size ? `?${query}` : ""}`, { method, headers, body: body?.value }).then(describe, ({ message }) => message);
    output.hidden = false;
  }

  const [name, version, id] = ["name", "version", "id"].map((key) => inputs.get(key));
  let filledFor;

  /** Start from a served model and its example, so that Send works at once. */
  async function prefill() {
    if (!name) return;
    const { models } = await call("v1/models");
    fill(byId("models"), models.map((model) => element("option", { value: model.name })));
    name.value ||= models[0]?.name ?? "";
    const chosen = models.find((model) => model.name === name.value);
    if (!chosen || chosen.name === filledFor) return;
    const described = await call(modelPath(chosen.name));
    const stored = id || path.endsWith(":feedback") ? await storedRow(chosen.name) : null;
    if (name.value !== chosen.name) return;
    filledFor = chosen.name;
    if (version) version.value = chosen.version;
    if (id) [id.value, queries.get("row").value] = [stored?.id ?? "row-1", stored?.row ?? ""];
    if (body) body.value = JSON.stringify(exampleBody(path, described, stored));
  }

  // Send waits for the chosen model's body, or a quick hand would send the last model's.
  let filling;
  name?.setAttribute("list", "models");
  name?.addEventListener("input", () => (filling = name.value && prefill().catch(({ message }) => showError(message))));

  const labels = [...inputs, ...queries].map(([name, input]) => element("label", {}, `${name} `, input));
  return { prefill, form: element("form", { onsubmit }, labels, body, element("button.primary", {}, "Send"), output) };
}

const storedRow = (name) => call(`${modelPath(name)}/rows?limit=1&order=random`)
  .then(async (page) => page.rows[0] ?? (await call(`${modelPath(name)}/rows?limit=1`)).rows[0]).catch(() => null);

function exampleBody(path, { example, views, classes }, stored) {
  const [instance] = example.instances;
  if (path.endsWith(":feedback")) return { labels: [{ id: stored?.id ?? "row-1", label: classes[0] }], dry_run: true };
  if (path.endsWith(":predict")) return { ...example, parameters: { trial: true } };
  if (path.startsWith("/v2")) return asTensors(instance, views);
  return path.endsWith(":parse") ? { text: JSON.stringify(instance) } : example;
}

/** The numeric views of an instance, as inputs of the Open Inference Protocol. */
function asTensors(instance, views) {
  const numeric = views.filter(({ name, kind }) => kind === "vector" && instance[name].every(Number.isFinite));
  return { inputs: numeric.map(({ name, width }) => ({ name, shape: [1, width], datatype: "FP64", data: instance[name] })) };
}

async function describe(response) {
  const text = await response.text();
  const isJson = text && response.headers.get("Content-Type")?.startsWith(JSON_TYPE);
  return `${response.status} ${response.statusText}\n\n${isJson ? JSON.stringify(JSON.parse(text), null, 2) : text}`;
}

function schemaCard([name, schema]) {
  const rows = Object.entries(schema.properties ?? {}).map(([field, type]) =>
    [field, [typeOf(type), !schema.required?.includes(field) && ", optional"], type.description]);
  return element("section.card", { id: name },
    element("h3", {}, name), prose(schema.description),
    rows.length ? table(rows) : element("code", {}, typeOf(schema)));
}

function render({ info, paths, components }) {
  const operations = Object.entries(paths).flatMap(([path, methods]) =>
    Object.entries(methods).map(([method, details]) => ({ path, method, details })));
  const tagOf = ({ details }) => details.tags?.[0] ?? "Routes";
  fill(byId("main"),
    prose(info.summary), prose(info.description),
    [...new Set(operations.map(tagOf))].map((tag) => [
      element("h2", {}, tag),
      operations.filter((each) => tagOf(each) === tag).map(({ path, method, details }) => operation(path, method, details)),
    ]),
    element("h2", {}, "Schemas"),
    Object.entries(components?.schemas ?? {}).map(schemaCard));
}

call("openapi.json").then(render).catch(({ message }) => showError(message));
