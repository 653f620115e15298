// The explorer's state. It is stored in the URL fragment, so that a link restores it.
import { getModel, report } from "./data.js";

/** @type {Record<string, string>} */
export const defaultState = {
  model: report.models[0],
  against: report.against === null ? "" : report.models[report.against],
  matrix: "model",
  of: "actual",
  order: "listed",
  curve: "roc",
  draw: "pair",
  metric: report.sliceMetrics[0].name,
};

/** @type {Record<string, string>} */
let state = {};
/** @type {[keys: string[], draw: () => void][]} */
const subscribers = [];

/** @param {string} key */
export const getState = (key) => state[key] ?? defaultState[key] ?? "";

/**
 * Calls `render` whenever the value of one of `keys` changes.
 * @param {string[]} keys
 * @param {() => void} render
 */
export function subscribe(keys, render) {
  subscribers.push([keys, render]);
}

/** @param {Record<string, string | undefined>} changes `undefined` restores the default */
export function setState(changes) {
  const changedKeys = Object.keys(changes).filter((key) => (changes[key] ?? defaultState[key] ?? "") !== getState(key));
  for (const [key, value] of Object.entries(changes)) {
    if (value === undefined || value === (defaultState[key] ?? "")) delete state[key];
    else state[key] = value;
  }
  for (const [keys, render] of subscribers) if (keys.some((key) => changedKeys.includes(key))) render();
  writeStateToUrl("replaceState");
}

/** @param {"replaceState" | "pushState"} method `pushState` lets Back return to the current state */
export function writeStateToUrl(method) {
  try {
    history[method]("visited", "", `#${new URLSearchParams(state)}`);
  } catch {
    // A sandboxed frame cannot change its URL.
  }
}

/** Loads the state from the URL, renders, and returns whether the URL had any state. */
export function readStateFromUrl() {
  const hasState = location.hash.includes("=");
  state = hasState ? Object.fromEntries(new URLSearchParams(location.hash.slice(1))) : {};
  for (const [, render] of subscribers) render();
  return hasState;
}

export const getSelectedModel = () => getModel(Math.max(0, report.models.indexOf(getState("model"))));

export function getBaselineModel() {
  const index = report.models.indexOf(getState("against"));
  return index < 0 || index === getSelectedModel().index ? null : getModel(index);
}

/** Returns the baseline, if there is one, and then the selected model. */
export function getComparedModels() {
  const baseline = getBaselineModel();
  return baseline ? [baseline, getSelectedModel()] : [getSelectedModel()];
}

/**
 * @param {"class" | "predicted"} key
 * @returns {number} the index, or −1 if none is selected
 */
export const getSelectedClass = (key) => report.classes.indexOf(getState(key));

/**
 * Selects a class, or one cell of its row.
 * @param {number} actual
 * @param {number} [predicted]
 */
export function selectClass(actual, predicted = -1) {
  setState({ class: report.classes[actual], predicted: report.classes[predicted] });
}

/** @param {string} name */
export function selectModel(name) {
  const swapped = name === getState("against") ? { against: getState("model") } : {};
  setState({ model: name, threshold: undefined, ...swapped });
}

/**
 * Returns how well `name` matches the query: 0 not at all, 1 as a substring, 2 as words, 3 exactly.
 * @param {string} name
 */
export function scoreSearchMatch(name) {
  const [text, query] = [name.toLowerCase(), getState("find").trim().toLowerCase()];
  if (!text.includes(query)) return 0;
  const padWords = (/** @type {string} */ value) => ` ${value.replace(/[^\p{L}\p{N}]+/gu, " ")} `;
  return !query || text === query ? 3 : padWords(text).includes(padWords(query)) ? 2 : 1;
}
