// The controls above the results: shelf, period, filters, owner and the rivals' response.

import { createElement, getElement, setOptions } from "./dom.js";
import { formatTitle } from "./format.js";

const PRESET_PERIOD_COUNTS = [1, 4, 13, 52];
const toOptions = (labels) => labels.map((label) => [label, label]);

/** Shows `draft` in the controls. They update it, and call `onViewChange` or `onEdit`. */
export function renderControls(fit, draft, owners, { onViewChange, onEdit }) {
  const setView = (fields) => {
    Object.assign(draft.view, fields);
    onViewChange();
  };
  bindSelect("shelf", fit.shelves.length, [...toOptions(fit.shelves), ["", "As in the data"]], draft.view.shelf ?? "", (shelf) =>
    setView({ shelf: shelf || null }),
  );
  renderPeriodControls(fit.periods, draft.view, setView);
  renderFilters(fit.filters, draft.view, setView);
  bindSelect("owner", owners.length, toOptions(owners), draft.owner, (owner) => {
    draft.owner = owner;
    onViewChange();
  });
  const responses = [
    ["fixed 0.5", "Keep their prices"],
    ["follow 0.5", "Follow half of your move"],
    ["follow 1", "Follow all of your move"],
    ...(fit.has_alternatives && fit.has_owners ? [["nash 0.5", "Make their best response"]] : []),
  ];
  bindSelect("rivals", fit.price_column, responses, `${draft.rivals} ${draft.followFraction}`, (value) => {
    const [rivals, fraction] = value.split(" ");
    Object.assign(draft, { rivals, followFraction: Number(fraction) });
    onEdit();
  });
  const productFilter = getElement("product-filter");
  const options = [["all", "All products"], ["edited", "Edited"], ...owners.map((owner) => [`owner:${owner}`, owner])];
  setOptions(productFilter, options, options.find(([value]) => value === productFilter.value)?.[0]);
}

function bindSelect(id, isVisible, options, value, onChange) {
  const select = getElement(id);
  setOptions(select, options, value);
  select.closest("label").hidden = !isVisible;
  select.onchange = () => onChange(select.value);
}

function renderPeriodControls(periods, view, setView) {
  const [start, end] = [view.start ?? periods[0], view.end ?? periods.at(-1)];
  const presets = PRESET_PERIOD_COUNTS.filter((count) => count < periods.length)
    .map((count) => [String(count), count === 1 ? "Latest" : `Last ${count}`])
    .concat([[String(periods.length), "All"]]);
  const count = end === periods.at(-1) ? String(periods.length - periods.indexOf(start)) : "";
  const isPreset = presets.some(([value]) => value === count);
  bindSelect("period-preset", periods.length, isPreset ? presets : [...presets, [count, "Custom"]], count, (value) =>
    setView({ start: periods.at(-value), end: periods.at(-1) }),
  );
  const isAfter = (first, second) => periods.indexOf(first) > periods.indexOf(second);
  bindSelect("period-start", periods.length, toOptions(periods), start, (value) =>
    setView({ start: value, end: isAfter(value, end) ? value : end }),
  );
  bindSelect("period-end", periods.length, toOptions(periods), end, (value) =>
    setView({ start: isAfter(start, value) ? value : start, end: value }),
  );
}

function renderFilters(filters, view, setView) {
  filters.forEach(({ column, levels }, index) => {
    const id = `filter-${index}`;
    if (!getElement(id)) getElement("filters").append(createElement("label", {}, formatTitle(column), createElement("select", { id })));
    const selected = view.filters.find((filter) => filter.column === column)?.level ?? "";
    bindSelect(id, true, [["", "All"], ...toOptions(levels)], selected, (level) => {
      const others = view.filters.filter((filter) => filter.column !== column);
      setView({ filters: level ? [...others, { column, level }] : others });
    });
  });
}

export function describeView(fit, view) {
  const [start, end] = [view.start ?? fit.periods[0], view.end ?? fit.periods.at(-1)];
  const period = fit.periods.length && `${fit.time_column} ${start === end ? start : `${start} to ${end}`}`;
  return [view.shelf, period, ...view.filters.map(({ column, level }) => `${column} ${level}`)].filter(Boolean).join(", ");
}
