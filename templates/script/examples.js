// The example rows of a class, or of one cell.
import { report } from "./data.js";
import { insertWordBreaks, createElement } from "./dom.js";
import { getComparedModels, getBaselineModel, getSelectedModel } from "./state.js";
import { createScrollableTable } from "./table.js";

/** @typedef {import("./data.js").Example} Example */

/** @param {number[] | null} labels */
const formatLabels = (labels) =>
  labels ? labels.map((classIndex) => report.classes[classIndex]).join(", ") || "no labels" : "";

/** @param {Example} row */
function createThumbnail(row) {
  if (row.image === null) return null;
  return row.image
    ? createElement("img", { class: "thumb", src: row.image, alt: "Example" })
    : createElement("span", { class: "thumb" }, "no picture");
}

/**
 * @param {string} title
 * @param {Example[]} rows
 */
function createExampleTable(title, rows) {
  const columns = report.examples?.columns ?? [];
  const body = rows.map((row) => {
    const values = row.values.map((text, index) =>
      createElement("div", {}, columns.length > 1 && createElement("small", {}, `${columns[index]} `), text),
    );
    const predictions = getComparedModels().map(({ index }) => formatLabels(row.predicted[index]));
    const truth =
      report.noLabel !== null &&
      createElement("div", {}, createElement("small", {}, "Truth "), formatLabels(row.actual));
    const id = row.id && createElement("small", {}, row.id);
    const content = createElement("td", { class: "name example" }, createThumbnail(row), ...values, truth, id);
    return createElement(
      "tr",
      {},
      content,
      ...predictions.map((text) => createElement("td", { class: "name" }, ...insertWordBreaks(text))),
    );
  });
  const head = ["Row", ...getComparedModels().map(({ name }) => `${name} says`)];
  const columnTitles = head.map((text) =>
    createElement("th", { scope: "col", class: "name" }, ...insertWordBreaks(text)),
  );
  return [
    createElement("h4", {}, title),
    createScrollableTable(
      title,
      createElement("thead", {}, createElement("tr", {}, ...columnTitles)),
      createElement("tbody", {}, ...body),
    ),
  ];
}

/**
 * @param {number} actual
 * @param {number} predicted or −1 for all cells of the class
 */
export function createExampleTables(actual, predicted) {
  if (!report.examples) return [];
  const [{ maxRowsPerCell, rows }, model, baseline] = [report.examples, getSelectedModel(), getBaselineModel()];
  const classRows = rows.filter((row) => row.actual.includes(actual) && row.predicted[model.index]);
  const isCorrect = (/** @type {Example} */ row) => !!row.predicted[model.index]?.includes(actual);
  const isCorrectInBaseline = (/** @type {Example} */ row) =>
    (baseline && row.predicted[baseline.index])?.includes(actual) ?? isCorrect(row);
  const isInCell = (/** @type {Example} */ row) => {
    const added = (row.predicted[model.index] ?? []).filter((classIndex) => !row.actual.includes(classIndex));
    return (isCorrect(row) ? [actual] : added.length ? added : [report.noLabel]).includes(predicted);
  };
  const falsePositives = rows.filter(
    (row) => row.predicted[model.index]?.includes(actual) && !row.actual.includes(actual),
  );
  const broken = classRows.filter((row) => !isCorrect(row) && isCorrectInBaseline(row));
  /** @type {[string, Example[]][]} */
  const groups =
    predicted >= 0
      ? [["Rows in this cell", classRows.filter(isInCell)]]
      : [
          ["Rows that broke", broken],
          ["Rows that were fixed", classRows.filter((row) => isCorrect(row) && !isCorrectInBaseline(row))],
          [
            broken.length ? "Other mistakes" : "Mistakes",
            classRows.filter((row) => !isCorrect(row) && !isCorrectInBaseline(row)),
          ],
          ["Wrongly added", report.noLabel === null ? [] : falsePositives],
        ];
  const tables = groups.flatMap(([title, groupRows]) =>
    groupRows.length ? createExampleTable(title, groupRows.slice(0, maxRowsPerCell)) : [],
  );
  const isEmpty =
    predicted >= 0 ? !model.getLine(actual).has(predicted) : model.truePositives[actual] === model.support[actual];
  const note = tables.length
    ? "The report holds only a sample of the rows."
    : "The report holds no example of these rows.";
  return isEmpty && !tables.length ? [] : [...tables, createElement("p", { class: "aside" }, note)];
}
