// The cells of the matrix that is shown, and the order of its classes.
import { nodeNames, report } from "./data.js";
import { getVisibleNodes } from "./parents.js";
import { getComparedModels, getState, getBaselineModel, getSelectedModel } from "./state.js";

/** @typedef {{ actual: number, predicted: number, proportion: number, count: number }} Cell */
/**
 * @typedef {object} Matrix
 * @property {Map<number, Cell>} cells by `getCellKey`, in ascending absolute proportion
 * @property {boolean} isChange
 * @property {boolean} hasCounts
 * @property {number} maxProportion the proportion at which the color saturates
 * @property {number[]} order the true classes, then labels that are only predicted
 * @property {number} rowCount the number of true classes
 * @property {number[]} nodeToIndex the index in `order` of each class, or of its collapsed parent
 */

/** @type {(actual: number, predicted: number) => number} */
export const getCellKey = (actual, predicted) => actual * nodeNames.length + predicted;

/**
 * Returns `listedNodes` in a greedy order that makes the most confused pairs adjacent.
 * @param {Cell[]} cells in ascending absolute proportion
 * @param {number[]} listedNodes
 */
function orderByConfusion(cells, listedNodes) {
  const isActual = new Set(listedNodes);
  const neighbors = nodeNames.map(() => /** @type {number[]} */ ([]));
  const otherEnd = [...nodeNames.keys()];
  const joined = [];
  for (const { actual: a, predicted: b } of [...cells].reverse()) {
    if (a === b || !isActual.has(b) || neighbors[a].length > 1 || neighbors[b].length > 1 || otherEnd[a] === b)
      continue;
    const [first, last] = [otherEnd[a], otherEnd[b]];
    [otherEnd[first], otherEnd[last]] = [last, first];
    neighbors[a].push(b);
    neighbors[b].push(a);
    joined.push(a, b);
  }
  /** @type {Set<number>} */
  const order = new Set();
  for (const end of [...joined, ...listedNodes].filter((classIndex) => neighbors[classIndex].length < 2)) {
    /** @type {number | undefined} */
    let classIndex = order.has(end) ? undefined : end;
    for (; classIndex !== undefined; classIndex = neighbors[classIndex].find((next) => !order.has(next)))
      order.add(classIndex);
  }
  return [...order];
}

/** @returns {Matrix} */
export function buildSelectedMatrix() {
  const baseline = getBaselineModel();
  const isChange = baseline !== null && getState("matrix") === "change";
  const models = isChange
    ? getComparedModels()
    : [baseline && getState("matrix") === "against" ? baseline : getSelectedModel()];
  /** @type {Map<number, Cell>} */
  const sums = new Map();
  const nodes = getVisibleNodes();
  for (const model of models) {
    const sign = isChange && model === baseline ? -1 : 1;
    model.data.counts.forEach((count, index) => {
      const [actual, predicted] = [nodes[model.actual[index]], nodes[model.data.predicted[index]]];
      const cell = sums.get(getCellKey(actual, predicted)) ?? { actual, predicted, proportion: 0, count: 0 };
      cell.proportion += (sign * count) / model.getDenominator(getState("of"), actual, predicted) || 0;
      cell.count += sign * count;
      sums.set(getCellKey(actual, predicted), cell);
    });
  }
  const cells = [...sums.values()].filter(({ proportion }) => Math.abs(proportion) > 1e-12);
  cells.sort((a, b) => Math.abs(a.proportion) - Math.abs(b.proportion));

  const listedNodes = [...new Set(report.actual.map((classIndex) => nodes[classIndex]))];
  const actual = getState("order") === "confused" ? orderByConfusion(cells, listedNodes) : listedNodes;
  const order = [...new Set([...actual, ...cells.map(({ predicted }) => predicted).reverse()])];
  const nodeToIndex = Array(nodeNames.length).fill(-1);
  order.forEach((classIndex, index) => (nodeToIndex[classIndex] = index));
  nodes.forEach((node, classIndex) => (nodeToIndex[classIndex] = nodeToIndex[node]));
  const { minSaturation, saturationSteps } = report.colorScale;
  const steps = Math.ceil(saturationSteps * Math.abs(cells.at(-1)?.proportion ?? 0) - 1e-9);
  return {
    cells: new Map(cells.map((cell) => [getCellKey(cell.actual, cell.predicted), cell])),
    isChange,
    hasCounts: models.every((model) => model.data.hasCounts),
    maxProportion: isChange ? Math.max(minSaturation, steps / saturationSteps) : 1,
    order,
    rowCount: actual.length,
    nodeToIndex,
  };
}
