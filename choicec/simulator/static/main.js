// Connects the draft, the controls and the server. Each browser tab has its own draft.

import { downloadFile, fetchJson } from "./api.js";
import { renderCurve, renderMovers } from "./charts.js";
import { describeView, renderControls } from "./controls.js";
import { createElement, getElement, setOptions, showMessage } from "./dom.js";
import { Draft } from "./draft.js";
import { formatCount, formatPercent } from "./format.js";
import { ProductTable } from "./product_table.js";
import { SavedScenarios } from "./saved_scenarios.js";
import { renderSummary } from "./summary.js";

const CURVE_DEBOUNCE_MS = 250;
const HTTP_CONFLICT = 409;

const showError = (error) => showMessage("error", error.message);
const reportErrors = (action) => (event) => action(event).catch(showError);

history.replaceState(null, "", "/"); // The cookie now holds the token.
const fit = await fetchJson("fit").catch(showError);
const main = document.querySelector("main");
const nameInput = getElement("scenario-name");
const storageKey = `draft:${fit.title}`;
const defaultView = { start: fit.default_start, end: fit.default_start, filters: [], shelf: fit.shelves[0] ?? null };
const table = new ProductTable(fit, { onEdit: requestUpdate, onSelect: scheduleCurve, onAdd: openAddDialog, onDelete: deleteAddition });

let draft = new Draft(JSON.parse(sessionStorage.getItem(storageKey)) ?? { view: defaultView });
let products = [];
let isViewOutdated = true;
let isResultOutdated = false;
let isUpdating = false;
let curveTimer, curveController;

function requestViewUpdate() {
  isViewOutdated = true;
  return requestUpdate();
}

/** Keeps one request in flight; the edits made meanwhile are sent together after it. */
async function requestUpdate() {
  sessionStorage.setItem(storageKey, JSON.stringify(draft));
  cancelCurve();
  isResultOutdated = true;
  if (isUpdating) return;
  isUpdating = true;
  main.ariaBusy = "true";
  while (isResultOutdated) {
    isResultOutdated = false;
    try {
      if (isViewOutdated) await loadView();
      const result = await fetchJson("evaluate", draft);
      if (!isResultOutdated) showResult(result);
    } catch (error) {
      main.classList.add("stale");
      showError(error);
    }
  }
  isUpdating = false;
  main.ariaBusy = "false";
}

async function loadView() {
  isViewOutdated = false;
  try {
    ({ products } = await fetchJson("view", draft.view));
  } catch (error) {
    isViewOutdated = true;
    throw error;
  } finally {
    const byOwner = Map.groupBy(products, ({ owner }) => owner);
    const owners = [...byOwner.keys()].filter(Boolean).sort((a, b) => byOwner.get(b).length - byOwner.get(a).length);
    draft.owner ??= fit.preferred_owners.find((owner) => owners.includes(owner)) ?? owners[0] ?? null;
    const choices = draft.owner === null || owners.includes(draft.owner) ? owners : [draft.owner, ...owners];
    renderControls(fit, draft, choices, { onViewChange: requestViewUpdate, onEdit: requestUpdate });
  }
  table.setProducts(products, draft);
}

function showResult(result) {
  main.classList.remove("stale");
  const rivalsError = result.errors.find(({ product }) => product === null);
  showMessage("error", rivalsError ? `Rivals keep their prices. ${rivalsError.message}` : "");
  table.showResults(result);
  renderSummary(fit, table.quantities, draft.owner, result);
  const period = describeView(fit, draft.view);
  getElement("totals").querySelector("thead th").textContent = period;
  getElement("actions").textContent = result.actions.join("\n");
  renderMovers(result);
  scheduleCurve();
}

function cancelCurve() {
  clearTimeout(curveTimer);
  curveController?.abort();
  getElement("curve").ariaBusy = "true";
}

function scheduleCurve() {
  cancelCurve();
  if (fit.price_column === null) return;
  const { signal } = (curveController = new AbortController());
  curveTimer = setTimeout(async () => {
    const chart = getElement("curve");
    try {
      const curve = await fetchJson("curve", { state: draft, product: table.selected }, signal);
      chart.hidden = false;
      await renderCurve(fit, curve);
    } catch (error) {
      if (signal.aborted) return;
      chart.hidden = true;
      getElement("curve-title").textContent = table.selected;
      getElement("curve-note").textContent = error.message;
    }
    chart.ariaBusy = String(signal.aborted);
  }, CURVE_DEBOUNCE_MS);
}

function rebuildTable() {
  table.setProducts(products, draft);
  requestUpdate();
}

function openAddDialog(like) {
  const input = getElement("add-name");
  getElement("add-title").textContent = `Add a product like ${like}`;
  input.value = `New ${like}`;
  input.oninput = () => input.setCustomValidity(table.hasProduct(input.value.trim()) ? "A product has this name." : "");
  input.oninput();
  getElement("add-form").onsubmit = (event) => {
    event.preventDefault();
    const name = input.value.trim();
    if (!name) return;
    getElement("add-dialog").close();
    draft.added.push({ name, like });
    getElement("search").value = "";
    rebuildTable();
    table.focusProduct(name);
  };
  getElement("add-dialog").showModal();
  input.select();
}

function deleteAddition(name) {
  draft.deleteAddition(name);
  rebuildTable();
}

function openScenario(name, state) {
  draft = new Draft(state);
  nameInput.value = name;
  showMessage("notice", "");
  requestViewUpdate();
}

async function saveScenario(event) {
  event.preventDefault();
  const body = { name: nameInput.value, state: draft };
  try {
    await fetchJson("scenarios/save", body);
  } catch (error) {
    if (error.status !== HTTP_CONFLICT) throw error;
    if (!confirm(`Replace the saved scenario “${body.name}”?`)) return;
    await fetchJson("scenarios/save", { ...body, overwrite: true });
  }
  showMessage("notice", `Saved “${body.name}”.`);
}

async function runOptimize({ target: button }) {
  const name = getElement("optimize-block").value;
  Object.assign(button, { disabled: true, textContent: "Searching…" });
  try {
    const { edits, removed, notes } = await fetchJson("optimize", { state: draft, name });
    const previous = structuredClone(draft.toJSON());
    draft.clearEdits();
    for (const { product, column, text } of edits) draft.setText(product, column, text);
    Object.assign(draft, { removed: new Set(removed), rivals: "fixed", followFraction: 0.5 });
    showMessage("notice", [`${name}: ${formatCount(edits.length + removed.length, "change")} taken.`, ...notes].join(" "));
    offerUndo(previous);
    requestViewUpdate();
  } finally {
    Object.assign(button, { disabled: false, textContent: "Optimize" });
  }
}

function offerUndo(state) {
  const onclick = () => openScenario(nameInput.value, state);
  getElement("notice").append(createElement("button", { className: "link", onclick }, "Undo"));
}

function resetEdits() {
  const previous = structuredClone(draft.toJSON());
  draft.clearEdits();
  showMessage("notice", "All edits are reset.");
  offerUndo(previous);
  rebuildTable();
}

function renderNotes() {
  const notes = [
    `Ranges are ${formatPercent(fit.interval, "negative", 0)} intervals, if the model is right.`,
    "Over several periods or stores, a cell shows the average. A typed value applies in all of them; a change in percent keeps their differences.",
    ...fit.notes,
    ...fit.warnings,
  ];
  getElement("notes").append(...notes.map((note) => createElement("li", {}, note)));
  if (fit.warnings.length) getElement("notes-title").append(` (${formatCount(fit.warnings.length, "model warning")})`);
}

const getNamedScenario = () => ({ name: nameInput.value.trim() || "scenario", state: draft });

document.title = `${fit.title} · What-if simulator`;
getElement("title").textContent = fit.title;
getElement("curve-card").hidden = fit.price_column === null;
getElement("optimize-control").hidden = !fit.optimize_blocks.length;
setOptions(getElement("optimize-block"), fit.optimize_blocks.map((name) => [name, name]));
getElement("run-optimize").onclick = reportErrors(runOptimize);
getElement("save-form").onsubmit = reportErrors(saveScenario);
getElement("reset").onclick = resetEdits;
getElement("export-choice").onclick = reportErrors(() => downloadFile("export/choice", getNamedScenario(), "scenario.choice"));
getElement("export-xlsx").onclick = reportErrors(() => downloadFile("export/xlsx", { scenarios: [getNamedScenario()] }, "scenario.xlsx"));
for (const button of document.querySelectorAll("[data-close]")) button.onclick = () => button.closest("dialog").close();
getElement("search").onkeydown = (event) => event.key === "Enter" && table.focusProduct();
document.addEventListener("keydown", (event) => {
  if (event.key !== "/" || event.target.closest("#save-form, #search, dialog")) return;
  event.preventDefault();
  getElement("search").focus();
});
new SavedScenarios(fit, table.quantities, openScenario);
renderNotes();
requestUpdate();
