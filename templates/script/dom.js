// DOM helpers. Text enters the page only as text nodes, so no data can become markup.

/** @typedef {Node | string | false | null | undefined} Child */
/** @typedef {Record<string, string | number | false | ((event: Event) => void)>} Attributes */

/**
 * @template {Element} T
 * @param {T} element
 * @param {Attributes} attributes a function listens for the event of its name
 * @param {Child[]} children
 */
export function updateElement(element, attributes, ...children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") element.addEventListener(name, value);
    else if (value !== false) element.setAttribute(name, String(value));
  }
  for (const child of children) if (child) element.append(child);
  return element;
}

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {Attributes} attributes
 * @param {Child[]} children
 */
export function createElement(tag, attributes = {}, ...children) {
  return updateElement(document.createElement(tag), attributes, ...children);
}

/** @param {string} id */
export function getElement(id) {
  return /** @type {HTMLElement} */ (document.getElementById(id));
}

/**
 * Replaces the children of `container`, and restores focus to the element with the same `data-key`.
 * @param {Element} container
 * @param {Child[]} children
 */
export function replaceContent(container, ...children) {
  const focusedKey = container.contains(document.activeElement) && document.activeElement?.getAttribute("data-key");
  container.replaceChildren();
  updateElement(container, {}, ...children);
  if (focusedKey)
    /** @type {HTMLElement?} */ (container.querySelector(`[data-key="${focusedKey}"]`))?.focus({ preventScroll: true });
}

/**
 * Returns `text` with a line break opportunity after each `_` and `/`.
 * @param {string} text
 */
export function insertWordBreaks(text) {
  return text.split(/(?<=..[_/])/).flatMap((part, index) => (index ? [createElement("wbr"), part] : [part]));
}

/**
 * Returns a button that is styled as a link.
 * @param {string} key
 * @param {string} text
 * @param {() => void} onClick
 */
export function createLinkButton(key, text, onClick) {
  return createElement("button", { class: "link", "data-key": key, click: onClick }, ...insertWordBreaks(text));
}
