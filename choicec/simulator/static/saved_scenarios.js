// The dialog that lists saved scenarios, and compares them side by side.

import { downloadFile, fetchJson } from "./api.js";
import { describeView } from "./controls.js";
import { createElement, getElement, showMessage } from "./dom.js";
import { formatCount, formatQuantity, renderResult } from "./format.js";
import { findTotal } from "./summary.js";

const DEFAULT_COMPARED_COUNT = 4;
const MAX_LISTED_EDITS = 6;
const GROUP_LABELS = [["own", "Your products"], ["rivals", "Other products"], ["category", "Category"]];

export class SavedScenarios {
  #compared = [];
  #results = new Map();

  constructor(fit, quantities, onOpen) {
    Object.assign(this, { fit, quantities, onOpen });
    getElement("open-saved").onclick = () => {
      getElement("saved-dialog").showModal();
      this.#runAction(async () => this.#renderList(await fetchJson("scenarios")));
    };
    getElement("export-comparison").onclick = () =>
      this.#runAction(() => downloadFile("export/xlsx", { scenarios: this.#compared }, "scenarios.xlsx"));
  }

  #runAction(action) {
    showMessage("saved-error", "");
    action().catch((error) => showMessage("saved-error", error.message));
  }

  async #renderList(scenarios) {
    const compare = () => this.#renderComparison(scenarios.filter((_, index) => checkboxes[index].checked));
    const checkboxes = scenarios.map((_, index) => {
      const checked = index >= scenarios.length - DEFAULT_COMPARED_COUNT;
      return createElement("input", { type: "checkbox", checked, onchange: () => this.#runAction(compare) });
    });
    const items = scenarios.map(({ name, state }, index) => {
      const createButton = (text, action) =>
        createElement("button", { className: "link", ariaLabel: `${text} ${name}`, onclick: () => this.#runAction(action) }, text);
      const open = createButton("Open", async () => {
        getElement("saved-dialog").close();
        this.onOpen(name, state);
      });
      const remove = createButton("Delete", async () => {
        if (confirm(`Delete “${name}” for everyone?`)) await this.#renderList(await fetchJson("scenarios/delete", { name }));
      });
      return createElement("li", {}, createElement("label", {}, checkboxes[index], name), open, remove);
    });
    getElement("saved-list").replaceChildren(...(items.length ? items : ["None yet. Name a scenario and save it to compare it here."]));
    await compare();
  }

  /** Returns the result for `state`, or an object with `failure` if it has none. */
  async #getResult(state) {
    const key = JSON.stringify(state);
    try {
      if (!this.#results.has(key)) this.#results.set(key, await fetchJson("evaluate", state));
      return this.#results.get(key);
    } catch (error) {
      return { totals: [], errors: [], failure: error.message };
    }
  }

  async #renderComparison(scenarios) {
    this.#compared = scenarios;
    getElement("export-comparison").disabled = !scenarios.length;
    const results = await Promise.all(scenarios.map(({ state }) => this.#getResult(state)));
    if (this.#compared !== scenarios) return;
    const createRow = (label, cells) =>
      createElement("tr", {}, createElement("th", { scope: "row" }, label), ...cells.map((children) => createElement("td", {}, ...children)));
    const headers = scenarios.map(({ name, state }) => {
      const subtitle = [state.owner, describeView(this.fit, state.view)].filter(Boolean).join(", ");
      return createElement("th", { scope: "col" }, name, createElement("small", {}, subtitle));
    });
    const bodies = GROUP_LABELS.map(([group, label]) => {
      const rows = this.quantities.map((quantity) => {
        const totals = results.map((result) => findTotal(result, group, quantity));
        return createRow(formatQuantity(this.fit, quantity), totals.map((row) => (row ? renderResult(row) : ["–"])));
      });
      const header = createElement("th", { scope: "rowgroup", colSpan: scenarios.length + 1 }, label);
      return createElement("tbody", {}, createElement("tr", {}, header), ...rows);
    });
    const head = createElement("thead", {}, createElement("tr", {}, createElement("th"), ...headers));
    const edits = createRow("Edits", scenarios.map(({ state }, index) => describeEdits(state, results[index])));
    getElement("comparison").replaceChildren(...(scenarios.length ? [head, createElement("tbody", {}, edits), ...bodies] : []));
  }
}

function describeEdits(state, result) {
  const lines = [
    ...state.added.map(({ name }) => `Add ${name}`),
    ...state.removed.map((name) => `Delist ${name}`),
    ...state.edits.map(({ product, column, text }) => `${product} ${column} ${text}`),
  ];
  const hiddenCount = lines.splice(MAX_LISTED_EDITS).length;
  const problem = result.failure ?? (result.errors.length && `Omits ${formatCount(result.errors.length, "invalid edit")}`);
  lines.push(hiddenCount && `and ${hiddenCount} more`, state.rivals !== "fixed" && "Rivals respond");
  return [
    ...lines.filter(Boolean).map((line) => createElement("small", {}, line)),
    ...(problem ? [createElement("small", { className: "loss" }, problem)] : []),
  ];
}
