// Elements are built from text nodes only, so a label is never parsed as HTML.

export const getElement = (id) => document.getElementById(id);

export function createElement(tag, properties = {}, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children.filter((child) => child != null && child !== false));
  return element;
}

/** `options` are [value, label] pairs. */
export function setOptions(select, options, value = options[0]?.[0]) {
  select.replaceChildren(...options.map(([key, label]) => new Option(label, key)));
  select.value = value;
}

export function showMessage(id, text) {
  Object.assign(getElement(id), { textContent: text, hidden: !text });
}
