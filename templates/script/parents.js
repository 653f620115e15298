// Which parents are expanded into their classes, in the class list and in the matrix.

import { isParent, getParent, report } from "./data.js";
import { setState, getState, defaultState } from "./state.js";

const MAX_EXPANDED_CLASSES = 20;

defaultState.unfolded = report.actual.length > MAX_EXPANDED_CLASSES ? "none" : "all";

const parentNodes = [...new Set(report.actual.map(getParent))].filter(isParent);
const getParentId = (/** @type {number} */ parent) => String(parent - report.classes.length);

/** @param {number} parent */
export const isExpanded = (parent) =>
  getState("unfolded") === "all" || getState("unfolded").split(".").includes(getParentId(parent));

/** Returns each class's node: the class itself, or its parent if that is collapsed. */
export function getVisibleNodes() {
  const collapsed = new Set(parentNodes.filter((parent) => !isExpanded(parent)));
  return report.classes.map((_, classIndex) =>
    collapsed.has(getParent(classIndex)) ? getParent(classIndex) : classIndex,
  );
}

/** @param {number[]} parents */
export function toggleParents(...parents) {
  const expanded = parentNodes.filter((parent) => isExpanded(parent) !== parents.includes(parent));
  setState({ unfolded: expanded.map(getParentId).join(".") || "none", window: undefined });
}

for (const [id, unfolded] of Object.entries({ unfold: "all", fold: "none" }))
  document.getElementById(id)?.addEventListener("click", () => setState({ unfolded, window: undefined }));
