// The panel of the selected class: its rates, their change, and its confusions in both directions.
import { isParent, nodeNames, report } from "./data.js";
import { insertWordBreaks, getElement, createLinkButton, createElement, replaceContent } from "./dom.js";
import { createExampleTables } from "./examples.js";
import { formatCount, formatQuantity, formatPercent, capitalizeFirst } from "./numbers.js";
import { createModelName } from "./pair.js";
import {
  getComparedModels,
  setState,
  getState,
  getSelectedClass,
  selectClass,
  getBaselineModel,
  getSelectedModel,
  subscribe,
} from "./state.js";
import { createTable } from "./table.js";

const MAX_INITIAL_CONFUSIONS = 5;
const isMultilabel = report.noLabel !== null;

/**
 * Returns text such as "21 of 50 rows (42.0%)".
 * @param {import("./data.js").Model} model
 * @param {number} count
 * @param {number} total
 */
export function formatFraction(model, count, total) {
  const percentText = formatPercent(count / total);
  if (!model.data.hasCounts) return percentText;
  return `${formatCount(count)} of ${report.isWeighted ? `${formatCount(total)} by weight` : formatQuantity(total, report.terminology.row)} (${percentText})`;
}

/**
 * Returns a phrase for how the samples in one cell were predicted.
 * @param {number} actual
 * @param {number} predicted
 */
export function describeCell(actual, predicted) {
  if (actual === predicted) return isParent(actual) ? "kept within it" : isMultilabel ? "found" : "answered rightly";
  if (predicted === report.noLabel) return "missed, with nothing added";
  return `${isMultilabel ? "missed for" : "taken for"} “${nodeNames[predicted]}”`;
}

/** @param {number} classIndex */
function createClassSummary(classIndex) {
  const [model, baseline] = [getSelectedModel(), getBaselineModel()];
  const recallSentence = [
    createModelName(model),
    ` finds ${formatFraction(model, model.truePositives[classIndex], model.support[classIndex])}.`,
  ];
  const added =
    model.data.falsePositives && ` It wrongly adds it to ${formatCount(model.data.falsePositives[classIndex])}.`;
  if (!baseline || Number.isNaN(model.getRecall(classIndex) - baseline.getRecall(classIndex)))
    return createElement("p", {}, ...recallSentence, added);
  const { size: difference, interval, outcome, fixed, broken } = model.compareClass(baseline, classIndex);
  const direction = createElement(
    "b",
    { class: outcome },
    difference ? `${difference < 0 ? "lower" : "higher"} than` : "the same as",
  );
  return createElement(
    "p",
    {},
    ...recallSentence,
    report.testedRate === "f1" ? ` Its F1 of ${formatPercent(model.getTestedRate(classIndex))} is ` : " That is ",
    direction,
    ` the ${formatPercent(baseline.getTestedRate(classIndex))} of `,
    createModelName(baseline),
    interval && ` (95% interval ${interval} points${outcome ? "" : "; among so many, it could be chance"})`,
    ".",
    fixed + broken > 0 &&
      ` ${capitalizeFirst(report.terminology.rows)} broken: ${formatCount(broken)}; fixed: ${formatCount(fixed)}.`,
    added &&
      baseline.data.falsePositives &&
      ` Wrongly added: ${formatCount(model.data.falsePositives?.[classIndex] ?? 0)} against ${formatCount(baseline.data.falsePositives[classIndex])}.`,
  );
}

/**
 * Returns a row or column of the matrix: as counts, or as proportions if the test sets differ.
 * @param {import("./data.js").Model} model
 * @param {number} classIndex
 * @param {boolean} isColumn
 */
function getComparableLine(model, classIndex, isColumn) {
  const line = model.getLine(classIndex, isColumn);
  return report.paired
    ? line
    : new Map([...line].map(([other, index]) => [other, index / model.support[isColumn ? other : classIndex]]));
}

/**
 * @param {string} title
 * @param {number} classIndex
 * @param {boolean} isColumn
 */
function createConfusionList(title, classIndex, isColumn) {
  const models = getComparedModels();
  const lines = models.map((model) => getComparableLine(model, classIndex, isColumn));
  const getMaxCount = (/** @type {number} */ other) => Math.max(...lines.map((line) => line.get(other) ?? 0));
  const others = [...new Set(lines.flatMap((line) => [...line.keys()]))].filter(
    (other) => other !== classIndex && getMaxCount(other),
  );
  others.sort((a, b) => getMaxCount(b) - getMaxCount(a) || a - b);
  if (!others.length) return [createElement("h4", {}, title), createElement("p", { class: "aside" }, "Nothing.")];

  const allCells = models.flatMap((model) => [
    ...getComparableLine(model, classIndex, false),
    ...getComparableLine(model, classIndex, true),
  ]);
  const maxCount = allCells.reduce(
    (limit, [other, count]) => (other === classIndex ? limit : Math.max(limit, count)),
    0,
  );
  const limit = getState("flows") ? 200 : MAX_INITIAL_CONFUSIONS;
  const rows = others.slice(0, limit).map((other) => {
    const bars = models.map((model, index) => {
      const count = lines[index].get(other) ?? 0;
      const style = `width:${(70 * count) / maxCount}%`;
      return createElement(
        "div",
        { class: `flow ${model.colorClass}${model === getSelectedModel() ? "" : " rival"}`, title: model.name },
        createElement("i", { style }),
        (report.paired ? formatCount : formatPercent)(count),
      );
    });
    const selectCell = () => (isColumn ? selectClass(other, classIndex) : selectClass(classIndex, other));
    const current = { "aria-current": !isColumn && other === getSelectedClass("predicted") && "true" };
    const name = createLinkButton(`${isColumn}${other}`, report.classes[other], selectCell);
    return createElement(
      "tr",
      current,
      createElement("th", { scope: "row", class: "name" }, name),
      createElement("td", {}, ...bars),
    );
  });
  const omittedCount = others.length - limit;
  return [
    createElement(
      "h4",
      {},
      title,
      models.length > 1 && createElement("small", {}, ` ${models[0].name} above, ${models[1].name} below`),
    ),
    createElement("table", { class: "data flows" }, createElement("tbody", {}, ...rows)),
    omittedCount > 0 &&
      createElement(
        "p",
        { class: "aside" },
        createLinkButton(`all${isColumn}`, `${formatCount(omittedCount)} more`, () => setState({ flows: "all" })),
      ),
  ];
}

function drawPanel() {
  const [classIndex, predicted, container] = [
    getSelectedClass("class"),
    getSelectedClass("predicted"),
    getElement("panel"),
  ];
  if (classIndex < 0)
    return replaceContent(
      container,
      createElement(
        "p",
        { class: "aside" },
        `Choose a ${report.terminology.label}, or a cell of any matrix, to see more of it.`,
      ),
    );
  /** @type {(model: import("./data.js").Model) => import("./data.js").FormattedEstimate} */
  const getAuc = (model) => [model.data.aucs[classIndex] ?? "n/a", ""];
  const hasAuc = getComparedModels().some((model) => model.data.aucs[classIndex]);
  const rates = getComparedModels().map((model) => [
    model.name,
    ...report.rates.map(([rate]) => model.getRate(rate, classIndex)),
    ...(hasAuc ? [getAuc(model)] : []),
  ]);
  const cellLines = getComparedModels().map((model) =>
    createElement(
      "div",
      {},
      createModelName(model),
      `: ${formatFraction(model, model.getLine(classIndex).get(predicted) ?? 0, model.support[classIndex])}`,
    ),
  );
  const isCell = predicted >= 0;
  const cellTitle =
    isCell && createElement("h4", {}, ...insertWordBreaks(capitalizeFirst(describeCell(classIndex, predicted))));
  replaceContent(
    container,
    createElement("h3", {}, ...insertWordBreaks(report.classes[classIndex])),
    ...(isCell
      ? [
          cellTitle,
          ...cellLines,
          ...createExampleTables(classIndex, predicted),
          createElement("h4", {}, `The whole ${report.terminology.label}`),
        ]
      : []),
    createClassSummary(classIndex),
    createTable(
      `Rates of the ${report.terminology.label}`,
      ["Model", ...report.rates.map(([, title]) => title), ...(hasAuc ? ["ROC AUC"] : [])],
      rates,
    ),
    ...createConfusionList(isMultilabel ? "Added when it is missed" : "Mistaken for", classIndex, false),
    ...createConfusionList(isMultilabel ? "Missed when it is added" : "Others mistaken for it", classIndex, true),
    ...(isCell ? [] : createExampleTables(classIndex, -1)),
  );
}

subscribe(["model", "against", "class", "predicted", "flows"], drawPanel);
subscribe(["class", "predicted"], () => getElement("panel").scrollTo(0, 0));
