/** The scenario being edited. It serialises to the server's `ScenarioState`. */
export class Draft {
  #edits = new Map();

  constructor({ view, owner = null, edits = [], removed = [], added = [], rivals = "fixed", follow_fraction = 0.5 }) {
    Object.assign(this, structuredClone({ view, owner, added, rivals, followFraction: follow_fraction }));
    this.removed = new Set(removed);
    for (const { product, column, text } of edits) this.setText(product, column, text);
  }

  getText(product, column) {
    return this.#edits.get(product)?.get(column);
  }

  /** An undefined `text` restores the baseline's value. */
  setText(product, column, text) {
    const cells = this.#edits.get(product) ?? new Map();
    if (text === undefined) cells.delete(column);
    else cells.set(column, text);
    if (cells.size) this.#edits.set(product, cells);
    else this.#edits.delete(product);
  }

  isAdded(product) {
    return this.added.some(({ name }) => name === product);
  }

  isEdited(product) {
    return this.#edits.has(product) || this.removed.has(product) || this.isAdded(product);
  }

  deleteAddition(product) {
    this.added = this.added.filter(({ name }) => name !== product);
    this.#edits.delete(product);
  }

  clearEdits() {
    this.#edits.clear();
    this.removed.clear();
    this.added = [];
  }

  toJSON() {
    const { view, owner, added, rivals } = this;
    const edits = [...this.#edits].flatMap(([product, cells]) =>
      [...cells].map(([column, text]) => ({ product, column, text })),
    );
    return { view, owner, edits, removed: [...this.removed], added, rivals, follow_fraction: this.followFraction };
  }
}
