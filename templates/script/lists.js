// The class list and the slice list of the compared models.
import { isParent, nodeNames, getParent, report } from "./data.js";
import { isExpanded, toggleParents } from "./parents.js";
import { getElement } from "./dom.js";
import { formatCount, formatQuantity, formatDecimal, formatProportion, addSign, capitalizeFirst } from "./numbers.js";
import {
  getComparedModels,
  getState,
  getSelectedClass,
  scoreSearchMatch,
  selectClass,
  getBaselineModel,
  getSelectedModel,
  subscribe,
} from "./state.js";
import { createSortableTable } from "./table.js";

/** @typedef {import("./table.js").Column<number>} Column */

const scoreClassMatch = (/** @type {number} */ classIndex) =>
  scoreSearchMatch(nodeNames[classIndex]) ||
  (isParent(classIndex) ? 0 : Math.min(1, scoreSearchMatch(nodeNames[getParent(classIndex)])));
export const findClasses = () => report.actual.filter(scoreClassMatch);
const formatSliceName = (/** @type {number} */ index) =>
  `${report.slices[index][0]}: ${report.slices[index][1] || "(empty)"}`;
const scoreSliceMatch = (/** @type {number} */ index) =>
  Math.max(scoreSearchMatch(formatSliceName(index)), scoreSearchMatch(report.slices[index][1]));
export const findSlices = () => [...report.slices.keys()].filter(scoreSliceMatch);

/**
 * Returns the size in each compared model's test set, or one size if they are equal.
 * @param {(model: import("./data.js").Model) => number} getSize
 * @returns {import("./data.js").FormattedEstimate}
 */
const formatSizes = (getSize) => [
  [...new Set(getComparedModels().map((model) => formatCount(getSize(model))))].join(" / "),
  "",
];

/**
 * Returns the items and title of a list: the `matches`, or `all` if there are none.
 * @param {number[]} matches
 * @param {number[]} all
 * @param {string} noun
 */
function filterListing(matches, all, noun) {
  const isFiltered = matches.length > 0 && matches.length < all.length;
  const totalText = formatQuantity(all.length, noun);
  return {
    items: isFiltered ? matches : all,
    title: isFiltered ? `${formatCount(matches.length)} of ${totalText}` : `All ${totalText}`,
  };
}

/** Returns the class with the largest regression or, with no baseline, the lowest rate. */
export function findWorstClass() {
  const [model, baseline] = [getSelectedModel(), getBaselineModel()];
  const getDifference = (/** @type {number} */ classIndex) =>
    model.getTestedRate(classIndex) - (baseline?.getTestedRate(classIndex) ?? 0);
  return report.actual.reduce((worst, classIndex) =>
    getDifference(classIndex) < getDifference(worst) ? classIndex : worst,
  );
}

const drawClasses = createSortableTable(getElement("class-list"), "classes");

subscribe(["model", "against", "find", "class", "classes", "unfolded"], () => {
  const [model, baseline, selectedClass] = [getSelectedModel(), getBaselineModel(), getSelectedClass("class")];
  /** @type {(title: string, owner: typeof model, rate: string) => Column} */
  const buildRateColumn = (title, owner, name) => ({ title, cell: (classIndex) => owner.getRate(name, classIndex) });
  /** @type {Column[]} */
  const columns = [
    { title: capitalizeFirst(report.terminology.label), cell: (classIndex) => nodeNames[classIndex] },
    {
      title: report.isWeighted ? "Weight" : capitalizeFirst(report.terminology.rows),
      cell: (classIndex) => (model.data.hasCounts ? formatSizes((owner) => owner.support[classIndex]) : ["", ""]),
      key: (classIndex) => model.support[classIndex],
    },
  ];
  if (baseline) {
    const rateName = report.testedRate === "f1" ? "F1" : "Recall";
    columns.push(
      ...getComparedModels().map((owner) => buildRateColumn(`${rateName}, ${owner.name}`, owner, report.testedRate)),
      {
        title: "Change",
        cell: (classIndex) => [
          addSign(formatProportion(model.compareClass(baseline, classIndex).size)),
          model.compareClass(baseline, classIndex).interval,
        ],
        key: (classIndex) => model.getTestedRate(classIndex) - baseline.getTestedRate(classIndex),
        getCellClass: (classIndex) => model.compareClass(baseline, classIndex).outcome,
      },
    );
  } else {
    const others = report.rates.filter(([key]) => key !== "recall");
    columns.push(
      ...others.map(([key, title]) => buildRateColumn(title, model, key)),
      buildRateColumn("Recall", model, "recall"),
    );
  }
  const listing = filterListing(findClasses(), report.actual, report.terminology.label);
  // Search results are shown even if their parent is collapsed.
  const isFiltered = listing.items.length < report.actual.length;
  const tree = report.parents && !isFiltered ? { getParent, isExpanded, toggle: toggleParents } : undefined;
  drawClasses({
    ...listing,
    columns,
    tree,
    sortColumn: 4,
    scoreMatch: scoreClassMatch,
    open: (classIndex) => selectClass(classIndex),
    isSelected: (classIndex) => classIndex === selectedClass,
  });
});

if (report.slices.length) {
  const drawSlices = createSortableTable(getElement("slice-list"), "slices");
  subscribe(["model", "against", "find", "metric", "slices"], () => {
    const [model, baseline] = [getSelectedModel(), getBaselineModel()];
    const metricIndex = Math.max(
      0,
      report.sliceMetrics.findIndex(({ name }) => name === getState("metric")),
    );
    const { name, isProportion, sign } = report.sliceMetrics[metricIndex];
    const getValue = (/** @type {typeof model} */ owner, /** @type {number} */ index) =>
      owner.data.slices[index]?.values[metricIndex] ?? NaN;
    /** @type {Column[]} */
    const columns = [
      { title: "Slice", cell: formatSliceName },
      {
        title: capitalizeFirst(report.terminology.rows),
        cell: (index) => formatSizes((owner) => owner.data.slices[index]?.rows ?? 0),
      },
      ...getComparedModels().map(
        (owner) =>
          /** @type {Column} */ ({
            title: `${name}, ${owner.name}`,
            cell: (index) => owner.data.slices[index]?.estimates[metricIndex] ?? ["n/a", ""],
            key: (index) => getValue(owner, index),
            getCellClass: (index) => (owner.data.slices[index]?.isWeak ? "low" : ""),
          }),
      ),
    ];
    const sortColumn = columns.length - 1;
    if (baseline) {
      const getChange = (/** @type {number} */ index) => getValue(model, index) - getValue(baseline, index);
      columns.push({
        title: "Change",
        cell: (index) => [
          addSign(isProportion ? formatProportion(getChange(index)) : formatDecimal(getChange(index), 3)),
          "",
        ],
        key: getChange,
      });
    }
    columns.push({
      title: "Weak for",
      cell: (index) =>
        getComparedModels()
          .filter((owner) => owner.data.slices[index]?.isWeak)
          .map((owner) => owner.name)
          .join(", "),
    });
    drawSlices({
      ...filterListing(findSlices(), [...report.slices.keys()], "slice"),
      columns,
      sortColumn,
      direction: sign,
      scoreMatch: scoreSliceMatch,
    });
  });
}
