// The headline, the table of totals, and the sources of volume.

import { createElement, getElement } from "./dom.js";
import * as format from "./format.js";

export const findTotal = (result, group, quantity) =>
  result.totals.find((row) => row.group === group && row.quantity === quantity);

/** Returns [group, label] pairs. Without an owner, "own" stands for the edited products. */
export function listGroups(fit, owner) {
  const category = ["category", fit.has_alternatives ? "Category" : "Total"];
  return [["own", owner ?? "Edited products"], ["rivals", owner === null ? "Other products" : "Rivals"], category];
}

export function renderSummary(fit, quantities, owner, result) {
  const hasBothSides = findTotal(result, "own", "units") && findTotal(result, "rivals", "units");
  const groups = listGroups(fit, owner).slice(hasBothSides ? 0 : -1);
  const createRow = ([group, label]) => {
    const createCell = (quantity) =>
      createElement("td", { className: quantity }, ...format.renderResult(findTotal(result, group, quantity)));
    return createElement("tr", { className: group }, createElement("th", { scope: "row" }, label), ...quantities.map(createCell));
  };
  const headers = ["", ...quantities.map((quantity) => format.formatQuantity(fit, quantity))];
  const rows = groups.map(createRow);
  // Placeholders keep the product table from moving under the cursor at the first edit.
  if (owner === null && !findTotal(result, "edited", "units") && result.products.length > quantities.length) {
    const createPlaceholder = ([, label]) =>
      createElement("tr", {}, createElement("th", { scope: "row" }, label), ...quantities.map(() => createElement("td", {}, "–")));
    rows.unshift(...listGroups(fit, owner).slice(0, 2).map(createPlaceholder));
  }
  getElement("totals").replaceChildren(
    createElement("thead", {}, createElement("tr", {}, ...headers.map((text) => createElement("th", { scope: "col" }, text)))),
    createElement("tbody", {}, ...rows),
  );
  const [group, label] = groups[owner === null ? groups.length - 1 : 0];
  const fixedTotal = findTotal(result, group, fit.quantities.at(-1));
  const isUninformative = fixedTotal.difference_lower === 0 && fixedTotal.difference_upper === 0;
  renderHeadline(fit, result, ...(isUninformative ? groups[0] : [group, label]));
  renderSources(owner, result);
}

function renderHeadline(fit, result, group, label) {
  const headline = getElement("headline");
  if (!findTotal(result, "edited", "units")) {
    headline.replaceChildren("This is the baseline. ", createElement("span", {}, "Change a cell below to see what would happen."));
    return;
  }
  const total = findTotal(result, group, fit.quantities.at(-1));
  const interval = format.formatInterval(total.difference_lower, total.difference_upper, format.formatDifference);
  const chance = Math.round(100 * total.chance_positive);
  const chanceText = chance === 100 ? "over 99" : chance === 0 ? "under 1" : chance;
  const className = total.difference < 0 ? "loss" : "gain";
  const isOutside = result.prices.some((price) => price.is_outside_range);
  headline.replaceChildren(
    `${label}: ${format.formatQuantity(fit, total.quantity).toLowerCase()} `,
    createElement("strong", { className }, format.formatDifference(total.difference)),
    createElement(
      "span",
      {},
      interval && ` (${interval}). Chance of a gain: ${chanceText}%.`,
      isOutside && " A price is outside the range seen.",
    ),
  );
}

function renderSources(owner, result) {
  const sources = [
    ["edited", "Edited products"],
    ["own_unedited", "Your other products"],
    ["rivals_unedited", owner === null ? "Other products" : "Rivals"],
    ["category", "Net, for the category"],
  ];
  const hasEdits = findTotal(result, "edited", "units");
  const rows = sources.flatMap(([group, label]) => {
    const row = hasEdits && findTotal(result, group, "units");
    if (!row) return [];
    const interval = format.formatInterval(row.difference_lower, row.difference_upper, format.formatDifference);
    const value = createElement("b", {}, format.formatDifference(row.difference));
    return [createElement("dt", {}, label), createElement("dd", {}, interval && createElement("small", {}, `${interval}\u2002`), value)];
  });
  getElement("sources").replaceChildren(...rows);
  getElement("sources-note").textContent = hasEdits ? "" : "After an edit, this shows who gains and who loses.";
}
