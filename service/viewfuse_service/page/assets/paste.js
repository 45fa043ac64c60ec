// Read a pasted row: JSON, or cells copied from a table.

/** An instance for `views`. The server checks its values. */
export function parseRow(text, views) {
  if (/^\s*[{[]/.test(text)) return fromJson(text);
  const lines = text.split(/\r?\n/).filter((line) => line.trim());
  if (lines.length === 0 || lines.length > 2) {
    throw new Error(`Expected one row, or a header and one row, got ${lines.length} lines.`);
  }
  const separator = separatorOf(lines[0]);
  const [row, header] = lines.map((line) => splitCells(line, separator)).reverse();
  const tabular = views.filter((view) => view.kind !== "image");
  const cells = header ? byName(header, row, tabular) : byPosition(row, tabular);
  const entries = tabular.map((view, index) => [view.name, viewValue(view, cells[index], separator)]);
  return Object.fromEntries(entries);
}

/** The numbers in a line or a column of text. What is no number stays, for the server to name. */
export function parseNumbers(text) {
  const line = text.trim().replace(/^\[|\]$/g, "").replace(/,?\s*\n\s*/g, separatorOf(text));
  return splitCells(line, separatorOf(line)).map((cell) => toNumber(cell, separatorOf(line)));
}

export function toNumber(cell, separator = ",") {
  const number = Number(separator === "," ? cell : cell.replace(",", "."));
  return cell.trim() && Number.isFinite(number) ? number : cell;
}

function fromJson(text) {
  let parsed;
  try {
    parsed = JSON.parse(text);
  } catch (error) {
    throw new Error(`That is not valid JSON: ${error.message}`);
  }
  const instances = [parsed.instances ?? parsed].flat();
  if (instances.length !== 1) {
    throw new Error(`Expected one instance, as {"view": […], …}, got ${instances.length} items.`);
  }
  return instances[0];
}

const separatorOf = (line) =>
  ["\t", ";", ","].find((mark) => line.replace(/"[^"]*"/g, "").includes(mark)) ?? " ";

function splitCells(line, separator) {
  const outsideQuotes = '(?=(?:[^"]*"[^"]*")*[^"]*$)';
  const cells =
    separator === " "
      ? line.trim().split(new RegExp(` +${outsideQuotes}`))
      : line.split(new RegExp(separator + outsideQuotes));
  return cells.map((cell) => cell.trim().replace(/^"(.*)"$/, (_, inner) => inner.replaceAll('""', '"')));
}

const cellCount = (view) => (view.kind === "text" ? 1 : view.width);

function byPosition(row, views) {
  const expected = views.reduce((sum, view) => sum + cellCount(view), 0);
  if (row.length !== expected) {
    const parts = views.map((view) => `${view.name} ${cellCount(view)}`).join(", ");
    throw new Error(`Expected ${expected} cells (${parts}), got ${row.length}.`);
  }
  return views.map((view) => row.splice(0, cellCount(view)));
}

function byName(header, row, views) {
  if (header.length !== row.length) {
    throw new Error(`The header has ${header.length} cells, and the row has ${row.length}.`);
  }
  const names = header.map((name) => name.toLowerCase());
  const cell = (name) => row[names.indexOf(name.toLowerCase())];
  // A bare feature name that two views share does not say whose column it is.
  const features = views.flatMap((view) => view.features ?? []);
  const bare = (name) => (features.indexOf(name) === features.lastIndexOf(name) ? cell(name) : undefined);
  return views.map((view) => {
    const prefix = `${view.name.toLowerCase()}.`;
    if (view.features) return view.features.map((name) => cell(prefix + name) ?? bare(name) ?? "");
    return row.filter((_, column) => `${names[column]}.`.startsWith(prefix));
  });
}

function viewValue(view, cells, separator) {
  if (cells.every((cell) => /^(|na|nan|null)$/i.test(cell))) return null;
  if (view.kind === "text") return cells[0];
  return cells.map((cell, column) => (view.categories?.[column] ? cell : toNumber(cell, separator)));
}
