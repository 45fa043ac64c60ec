// The list of labelled rows on the review page. Any of them can be opened and corrected.

import { call, modelPath } from "./api.js";
import { byId, element, fill, showError } from "./dom.js";

const PAGE_ROWS = 20;
const earlier = ({ earlier_labels: labels }) => labels.length > 0 && `before: ${labels.join(", ")}`;

export function labelledList(modelName, onOpen) {
  let next, latest;
  const entry = (row) => element("li.row", {},
    element("bdi.quiet", {}, String(row.id)), element("strong", {}, element("bdi", {}, String(row.label))),
    element("bdi.note", {}, earlier(row)), element("button", { onclick: () => onOpen(row) }, "Change"));

  async function load(more) {
    if (!byId("labelled").open) return;
    const wanted = { id: byId("find-id").value.trim(), label: byId("find-label").value.trim(), next: more && next };
    const query = new URLSearchParams([["state", "labelled"], ["limit", PAGE_ROWS], ...Object.entries(wanted).filter(([, value]) => value)]);
    const asked = (latest = call(`${modelPath(modelName())}/rows?${query}`));
    const page = await asked;
    if (asked !== latest) return;
    const entries = [...(more ? byId("labelled-rows").children : []), ...page.rows.map(entry)];
    fill(byId("labelled-rows"), entries.length ? entries : element("li.note", {}, "No labelled row was found."));
    byId("more").hidden = !(next = page.next);
  }

  const refresh = (more) => load(more === true).catch(({ message }) => showError(message));
  byId("labelled").ontoggle = byId("find-id").oninput = byId("find-label").oninput = refresh;
  byId("more").onclick = () => refresh(true);
  return refresh;
}
