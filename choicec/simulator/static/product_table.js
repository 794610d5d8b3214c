// The editable table. Rows are built once for each view, and results are written into them.

import { createElement, getElement } from "./dom.js";
import { formatCell, formatCount, formatPrice, formatQuantity, formatTitle, renderResult } from "./format.js";

const ROW_STEPS = new Map([["ArrowDown", 1], ["Enter", 1], ["ArrowUp", -1]]);

export class ProductTable {
  #rows = new Map();
  #cellCount = 0;
  #sort = { key: "units", isAscending: false };
  #body = getElement("products").tBodies[0];
  selected = null;

  /** `handlers` are onEdit(), onSelect(), onAdd(product) and onDelete(product). */
  constructor(fit, handlers) {
    Object.assign(this, { fit, handlers });
    this.quantities = fit.quantities.toSpliced(1, 0, ...(fit.has_alternatives ? ["share"] : []));
    this.#renderHeader();
    for (const id of ["search", "product-filter"]) getElement(id).oninput = () => this.filterRows();
  }

  setProducts(products, draft) {
    this.draft = draft;
    const byName = new Map(products.map((product) => [product.name, product]));
    const additions = draft.added.filter(({ like }) => byName.has(like));
    const all = [...additions.map(({ name, like }) => ({ ...byName.get(like), name, like })), ...products];
    this.#rows = new Map(all.map((product) => [product.name, this.#createRow(product)]));
    this.#body.replaceChildren(...this.#rows.values().map((row) => row.element));
    this.needsSorting = true;
    this.filterRows();
  }

  showResults(result) {
    const results = Map.groupBy(result.products, (row) => row.product);
    const errors = Map.groupBy(result.errors, (error) => error.product);
    const prices = new Map(result.prices.map((row) => [row.product, row]));
    const responding = new Set(result.responding);
    for (const [name, row] of this.#rows) {
      for (const [quantity, cell] of row.resultCells) {
        const value = results.get(name)?.find((entry) => entry.quantity === quantity);
        row.sortValues.set(quantity, value?.scenario ?? 0);
        cell.replaceChildren(...(value ? renderResult(value) : []));
      }
      const rowError = errors.get(name)?.find((error) => error.column === null);
      Object.assign(row.error, { textContent: rowError?.message ?? "", hidden: !rowError });
      for (const cell of row.inputCells) {
        const error = errors.get(name)?.find(({ column }) => column === cell.column);
        const price = cell.column === this.fit.price_column ? prices.get(name) : undefined;
        this.#annotateCell(cell, error, price, responding.has(name));
      }
    }
    if (this.needsSorting) this.#sortRows();
    if (!this.#rows.has(this.selected)) this.selected = this.#body.rows[0]?.dataset.product;
    this.#rows.get(this.selected)?.element.classList.add("selected");
  }

  filterRows() {
    const query = getElement("search").value.trim().toLowerCase();
    const filter = getElement("product-filter").value;
    let visibleCount = 0;
    for (const [name, { element, product }] of this.#rows) {
      const isIncluded = ["all", `owner:${product.owner}`].includes(filter) || (filter === "edited" && this.draft.isEdited(name));
      element.hidden = !(isIncluded && `${name} ${product.owner ?? ""}`.toLowerCase().includes(query));
      visibleCount += !element.hidden;
    }
    const prefix = visibleCount < this.#rows.size ? `${visibleCount} of ` : "";
    getElement("row-count").textContent = prefix + formatCount(this.#rows.size, "product");
  }

  hasProduct(name) {
    return this.#rows.has(name);
  }

  /** Focuses the first input of `product`, by default of the first visible row. */
  focusProduct(product) {
    const row = this.#rows.get(product)?.element ?? this.#body.querySelector("tr:not([hidden])");
    (row?.querySelector("input, select") ?? row?.querySelector("button"))?.focus();
  }

  #renderHeader() {
    const createSortHeader = (key, label) => {
      const onclick = () => {
        this.#sort = { key, isAscending: this.#sort.key === key ? !this.#sort.isAscending : key === "name" };
        this.#sortRows();
      };
      const header = createElement("th", { scope: "col" }, createElement("button", { onclick }, label));
      header.dataset.sortKey = key;
      return header;
    };
    getElement("products").tHead.insertRow().append(
      createSortHeader("name", "Product"),
      ...this.fit.columns.map(({ name }) => createElement("th", { scope: "col" }, formatTitle(name))),
      ...this.quantities.map((quantity) => createSortHeader(quantity, formatQuantity(this.fit, quantity))),
    );
  }

  #sortRows() {
    const { key, isAscending } = this.#sort;
    const collator = new Intl.Collator(undefined, { numeric: true });
    const compareValues = (a, b) =>
      key === "name" ? collator.compare(a.product.name, b.product.name) : a.sortValues.get(key) - b.sortValues.get(key);
    const getRank = ({ product }) => (product.like ? 0 : product.owner === this.draft.owner ? 1 : 2);
    const rows = [...this.#rows.values()].sort(
      (a, b) => getRank(a) - getRank(b) || (isAscending ? 1 : -1) * compareValues(a, b),
    );
    const focused = document.activeElement;
    this.#body.append(...rows.map((row) => row.element));
    if (this.#body.contains(focused)) focused.focus(); // Moving a node clears its focus.
    for (const header of document.querySelectorAll("[data-sort-key]")) {
      header.ariaSort = header.dataset.sortKey === key ? (isAscending ? "ascending" : "descending") : null;
    }
    this.needsSorting = false;
  }

  #createRow(product) {
    const { name, owner, like } = product;
    const error = createElement("small", { className: "cell-error", hidden: true });
    const inputCells = this.fit.columns.map((column, index) => this.#createInputCell(product, column, index));
    const resultCells = new Map(this.quantities.map((x) => [x, createElement("td", { className: `result ${x}` })]));
    const subtitle = createElement("div", { className: "subtitle" }, createElement("small", {}, like ? `New, like ${like}` : owner));
    const element = createElement(
      "tr",
      { className: owner !== null && owner === this.draft.owner ? "own" : "" },
      createElement("th", { scope: "row" }, createElement("span", { className: "name" }, name), subtitle, error),
      ...inputCells.map((cell) => cell.element),
      ...resultCells.values(),
    );
    element.dataset.product = name;
    if (this.fit.has_alternatives) subtitle.append(...this.#createAssortmentButtons(product, element));
    for (const type of ["focusin", "click"]) element.addEventListener(type, () => this.#selectProduct(name));
    return { product, element, error, inputCells, resultCells, sortValues: new Map() };
  }

  #createInputCell(product, { name: column, levels }, index) {
    const isPrice = column === this.fit.price_column;
    const baselineText = (isPrice ? formatPrice : formatCell)(product.values[index]);
    const input = levels
      ? createElement("select", {}, ...levels.map((level) => new Option(level, level)))
      : createElement("input", { inputMode: "decimal", maxLength: 40, autocomplete: "off", placeholder: baselineText });
    input.ariaLabel = `${product.name} ${column}`;
    input.classList.toggle("wide", isPrice || baselineText.length > 5);
    input.value = this.draft.getText(product.name, column) ?? baselineText;
    input.classList.toggle("edited", this.draft.getText(product.name, column) !== undefined);
    if (isPrice && product.prices.min < product.prices.max) {
      input.title = `The average of prices from ${formatPrice(product.prices.min)} to ${formatPrice(product.prices.max)}`;
    }
    input.oninput = () => {
      const isEdited = !["", baselineText].includes(input.value.trim());
      this.draft.setText(product.name, column, isEdited ? input.value : undefined);
      input.classList.toggle("edited", isEdited);
      this.handlers.onEdit();
    };
    input.onfocus = () => input.select?.();
    input.onblur = () => (input.value ||= baselineText);
    input.onkeydown = (event) => {
      if (event.key === "Escape") {
        input.value = baselineText;
        input.oninput();
        input.select?.();
      } else if (ROW_STEPS.has(event.key) && !levels) {
        event.preventDefault();
        this.#moveFocus(input.closest("td"), ROW_STEPS.get(event.key) * (event.shiftKey ? -1 : 1));
      }
    };
    const notes = createElement("div", { id: `cell-notes-${this.#cellCount++}` });
    input.setAttribute("aria-describedby", notes.id);
    return { column, input, notes, baselineText, element: createElement("td", {}, input, notes) };
  }

  #createAssortmentButtons({ name, like }, row) {
    const createButton = (text, ariaLabel, onclick) =>
      createElement("button", { className: "link", ariaLabel, onclick }, text);
    if (like) return [createButton("Delete", `Delete ${name}`, () => this.handlers.onDelete(name))];
    const showListing = () => {
      const isRemoved = this.draft.removed.has(name);
      const text = isRemoved ? "Relist" : "Delist";
      Object.assign(toggle, { textContent: text, ariaLabel: `${text} ${name}` });
      row.classList.toggle("removed", isRemoved);
    };
    const toggle = createButton("", "", () => {
      if (!this.draft.removed.delete(name)) this.draft.removed.add(name);
      showListing();
      this.handlers.onEdit();
    });
    showListing();
    const add = createButton("Copy", `Copy ${name} as a new product`, () => this.handlers.onAdd(name));
    return [toggle, add];
  }

  #annotateCell({ input, notes, baselineText }, error, price, isResponding) {
    const children = [];
    const addNote = (className, text) => children.push(createElement("small", { className }, text));
    input.ariaInvalid = error ? "true" : null;
    if (error) addNote("cell-error", error.message);
    else if (price && isResponding && formatPrice(price.mean) !== baselineText) addNote("", `→ ${formatPrice(price.mean)}`);
    else if (price && input.value.includes("%")) addNote("", `${baselineText} → ${formatPrice(price.mean)}`);
    else if (input.classList.contains("edited")) addNote("", `was ${baselineText}`);
    if (price?.is_outside_range) {
      addNote("range-flag", `Outside the range seen: ${formatPrice(price.seen_min)} to ${formatPrice(price.seen_max)}`);
    }
    notes.replaceChildren(...children);
  }

  #moveFocus(cell, step) {
    const rows = [...this.#body.rows].filter((row) => !row.hidden);
    rows[rows.indexOf(cell.parentElement) + step]?.cells[cell.cellIndex].firstChild.focus();
  }

  #selectProduct(name) {
    if (name === this.selected || !this.#rows.has(name)) return;
    this.#rows.get(this.selected)?.element.classList.remove("selected");
    this.#rows.get(name).element.classList.add("selected");
    this.selected = name;
    this.handlers.onSelect();
  }
}
