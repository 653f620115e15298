// The entry point: binds the controls to the state, and links the static report to the explorer.
import {} from "./pair.js";
import { findClasses, findSlices, findWorstClass } from "./lists.js";
import {} from "./panel.js";
import {} from "./matrix.js";
import { extractTableContent, createCsvButton } from "./csv.js";
import { report } from "./data.js";
import { getElement, createLinkButton, replaceContent } from "./dom.js";
import { formatQuantity } from "./numbers.js";
import {
  setState,
  getState,
  defaultState,
  scoreSearchMatch,
  readStateFromUrl,
  selectClass,
  selectModel,
  subscribe,
  writeStateToUrl,
} from "./state.js";

const MAX_MODEL_LINKS = 3;
const explorer = getElement("explore");

/** @param {string} id */
const scrollToElement = (id) => getElement(id).scrollIntoView({ block: "nearest" });

function bindControls() {
  /** @type {Record<string, string[]>} */
  const options = {
    model: report.models,
    against: [...report.models, ""],
    metric: report.sliceMetrics.map(({ name }) => name),
  };
  for (const control of explorer.querySelectorAll("[name]")) {
    if (!(control instanceof HTMLSelectElement || control instanceof HTMLInputElement)) continue;
    const key = control.name;
    control.append(...(options[key] ?? []).map((value) => new Option(value || "nothing", value)));
    subscribe([key], () => (control.value = getState(key)));
    control.addEventListener("input", () => {
      if (key === "model") selectModel(control.value);
      else if (key === "against" && control.value === getState("model"))
        setState({ model: getState(key) || undefined, against: control.value });
      else setState({ [key]: control.value });
    });
  }
}

function bindSearch() {
  const findModels = () => report.models.filter((name) => report.models.length > 1 && scoreSearchMatch(name));
  subscribe(["find"], () => {
    if (!getState("find").trim()) return replaceContent(getElement("found"));
    const [classCount, sliceCount] = [findClasses().length, findSlices().length];
    const links = [
      ...(classCount
        ? [
            createLinkButton("classes", formatQuantity(classCount, report.terminology.label), () =>
              scrollToElement("class-list"),
            ),
          ]
        : []),
      ...(sliceCount
        ? [createLinkButton("slices", formatQuantity(sliceCount, "slice"), () => scrollToElement("slice-list"))]
        : []),
      ...findModels()
        .slice(0, MAX_MODEL_LINKS)
        .map((name, index) => createLinkButton(`model${index}`, `show ${name}`, () => selectModel(name))),
    ];
    replaceContent(getElement("found"), ...(links.length ? links : ["Nothing has that name."]));
  });
  explorer.querySelector("input[type=search]")?.addEventListener("keydown", (event) => {
    if (/** @type {KeyboardEvent} */ (event).key !== "Enter" || !getState("find").trim()) return;
    const selector = findClasses().length ? "#class-list tbody button" : "#found button";
    /** @type {HTMLElement?} */ (explorer.querySelector(selector))?.click();
  });
}

/**
 * Selects in the explorer a clicked heatmap cell, or an element with `data-class` or `data-curve`.
 * @param {Element} target
 */
function handleReportClick(target) {
  const figure = /** @type {HTMLElement?} */ (target.closest("[data-model]"));
  const cell = /** @type {HTMLTableCellElement?} */ (target.closest("[data-columns] .heat tbody :is(td, th)"));
  const { class: classIndex, curve } =
    /** @type {HTMLElement?} */ (target.closest("[data-class], [data-curve]"))?.dataset ?? {};
  if (!cell && !classIndex && !curve && !target.matches(".overview img")) return;
  writeStateToUrl("pushState");
  if (figure) selectModel(report.models[Number(figure.dataset.model)]);
  if (cell) {
    const columns =
      /** @type {HTMLElement} */ (cell.closest(".heatmaps")).dataset.columns?.split(",").map(Number) ?? [];
    selectClass(
      columns[/** @type {HTMLTableRowElement} */ (cell.parentElement).sectionRowIndex],
      columns[cell.cellIndex - 1],
    );
  }
  if (classIndex) selectClass(Number(classIndex));
  if (curve) setState({ curve });
  scrollToElement(curve ? "curves" : cell || classIndex ? "panel" : "whole");
}

document.addEventListener("click", (event) => {
  const target = /** @type {Element} */ (event.target);
  const section = target.closest("a[href^='#']")?.getAttribute("href")?.slice(1);
  // Following the link would drop the state from the URL.
  if (section && location.hash.includes("=")) {
    event.preventDefault();
    getElement(section).scrollIntoView();
  } else if (!explorer.contains(target)) handleReportClick(target);
});

for (const table of document.querySelectorAll("table.data:has(thead)")) {
  const container = /** @type {HTMLElement} */ (table.parentElement);
  if (!explorer.contains(table))
    container.after(
      createCsvButton(container.ariaLabel ?? "table", () =>
        extractTableContent(/** @type {HTMLTableElement} */ (table)),
      ),
    );
}
defaultState.class = report.classes[findWorstClass()];
document.documentElement.classList.add("scripted");
bindControls();
bindSearch();
// On a narrow screen the class opens below its list.
subscribe(
  ["class", "predicted"],
  () => getState("class") && getElement("class-list").contains(document.activeElement) && scrollToElement("panel"),
);

/** Restores the state and scrolls to its section, unless the browser restores the scroll position. */
function restoreFromUrl() {
  if (!readStateFromUrl() || history.state) return;
  const keys = new URLSearchParams(location.hash.slice(1));
  const hasAnyKey = (/** @type {string[]} */ ...names) => names.some((key) => keys.has(key));
  const isSlice = hasAnyKey("metric", "slices") || (hasAnyKey("find") && !findClasses().length);
  const sectionId = hasAnyKey("threshold", "recall", "precision", "curve")
    ? "curves"
    : isSlice
      ? "slice-list"
      : "explore";
  (document.getElementById(hasAnyKey("class") ? "explore" : sectionId) ?? explorer).scrollIntoView();
}

addEventListener(
  "popstate",
  () => (history.state || !location.hash || location.hash.includes("=")) && restoreFromUrl(),
);
restoreFromUrl();
