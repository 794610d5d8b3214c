// Formats the server's numbers. Nothing here computes an estimate.

import { createElement } from "./dom.js";

const formatters = new Map();

function formatNumber(value, options) {
  const key = JSON.stringify(options);
  if (!formatters.has(key)) formatters.set(key, new Intl.NumberFormat("en-US", options));
  return value == null ? "–" : formatters.get(key).format(value).replace("-", "−");
}

export function formatAmount(value, signDisplay = "negative") {
  const magnitude = Math.abs(value);
  if (magnitude >= 1e7) return formatNumber(value, { signDisplay, notation: "compact", maximumSignificantDigits: 4 });
  const maximumFractionDigits = magnitude >= 100 ? 0 : magnitude >= 1 ? 1 : 3;
  return formatNumber(value, { signDisplay, maximumFractionDigits });
}

export const formatDifference = (value) => formatAmount(value, "exceptZero");

export function formatPercent(value, signDisplay = "negative", digits = 1) {
  const options = { style: "percent", minimumFractionDigits: digits, maximumFractionDigits: digits };
  return formatNumber(value, { signDisplay, ...options });
}

export const formatChange = (value) => formatPercent(value, "exceptZero");

/** The result parses as a number again, so it has no grouping. */
export function formatCell(value, minimumFractionDigits = 0) {
  if (typeof value !== "number") return value ?? "";
  const maximumFractionDigits = Math.abs(value) >= 1 || !value ? 2 : Math.abs(value) >= 0.1 ? 3 : 6;
  const options = { useGrouping: false, minimumFractionDigits, maximumFractionDigits };
  return formatNumber(value, options).replace("−", "-");
}

export const formatPrice = (value) => formatCell(value, 2);

export const formatCount = (count, noun) => `${formatAmount(count)} ${noun}${count === 1 ? "" : "s"}`;

export const formatTitle = (name) => name[0].toUpperCase() + name.slice(1).replaceAll("_", " ");

export const formatQuantity = (fit, quantity) => formatTitle(quantity === "units" ? fit.units_label : quantity);

/** Returns "" if the bounds are equal as formatted. */
export function formatInterval(lower, upper, formatValue) {
  return formatValue(lower) === formatValue(upper) ? "" : `${formatValue(lower)} to ${formatValue(upper)}`;
}

/** Returns the children of a cell for `row` of a scenario table: level, change and interval. */
export function renderResult(row) {
  const formatLevel = (value) =>
    row.quantity === "share" ? formatPercent(value, "negative", row.scenario < 0.01 ? 2 : 1) : formatAmount(value);
  const level = createElement("span", { className: "level" }, formatLevel(row.scenario));
  const isNew = row.change == null;
  const interval = isNew
    ? formatInterval(row.scenario_lower, row.scenario_upper, formatLevel)
    : formatInterval(row.lower, row.upper, formatChange);
  if (!isNew && !interval && formatChange(row.change) === formatChange(0)) return [level];
  const className = `change ${row.scenario >= row.baseline ? "gain" : "loss"}`;
  const change = createElement("span", { className }, isNew ? "new" : formatChange(row.change));
  level.title = `Baseline: ${formatLevel(row.baseline)}`;
  return [level, change, createElement("small", {}, interval)];
}
