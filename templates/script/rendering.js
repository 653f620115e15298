// Renders a viewport of the matrix: as a table if the cells can hold numbers, or else as a canvas.
import { getCellKey } from "./cells.js";
import { nodeNames, report } from "./data.js";
import { createElement } from "./dom.js";
import { formatCount, formatProportion, addSign } from "./numbers.js";

/** @typedef {import("./cells.js").Matrix} Matrix */
/**
 * @typedef {object} Viewport positions are indices into the matrix's `order`, and sizes are pixels
 * @property {number} top
 * @property {number} left
 * @property {number} rowCount
 * @property {number} columnCount
 * @property {number} margin for the names, above and on the left
 * @property {number} cellSize
 */

export const MIN_ANNOTATED_CELL_SIZE = 36;
const NAME_HEIGHT = 12;

/**
 * Returns the CSS class of the cell's color, as palette.py defines it.
 * @param {Matrix} matrix
 * @param {import("./cells.js").Cell} cell
 * @param {boolean} usesSquareRoot
 */
function getColorClass(matrix, cell, usesSquareRoot) {
  const intensity = (Math.abs(cell.proportion) / matrix.maxProportion) ** (usesSquareRoot ? 0.5 : 1);
  if (!matrix.isChange) return `h${Math.round(report.colorScale.heatSteps * intensity)}`;
  return `${cell.proportion > 0 === (cell.actual === cell.predicted) ? "g" : "w"}${Math.round(report.colorScale.differenceSteps * intensity)}`;
}

/**
 * @param {Matrix} matrix
 * @param {Viewport} view
 */
export function renderTable(matrix, { top, left, rowCount, columnCount, margin, cellSize: cellSize }) {
  const columns = matrix.order.slice(left, left + columnCount);
  const formatValue = (/** @type {string} */ text) => (matrix.isChange ? addSign(text) : text);
  const createName = (/** @type {number} */ classIndex) =>
    createElement("span", { title: nodeNames[classIndex] }, nodeNames[classIndex]);
  const body = matrix.order.slice(top, top + rowCount).map((actual) => {
    const cells = columns.map((predicted) => {
      const cell = matrix.cells.get(getCellKey(actual, predicted));
      if (!cell) return createElement("td", { class: "h0 nil" }, "0");
      const detail = matrix.hasCounts && createElement("small", {}, ` ${formatValue(formatCount(cell.count))}`);
      return createElement(
        "td",
        { class: getColorClass(matrix, cell, false) },
        formatValue(formatProportion(cell.proportion)),
        detail,
      );
    });
    return createElement("tr", {}, createElement("th", { scope: "row" }, createName(actual)), ...cells);
  });
  const head = createElement(
    "tr",
    {},
    createElement("td"),
    ...columns.map((classIndex) => createElement("th", { scope: "col" }, createName(classIndex))),
  );
  const style = `--margin:${margin}px;--cell:${cellSize}px;width:${margin + cellSize * columnCount}px`;
  const isUpright = columns.every((classIndex) => 8 * nodeNames[classIndex].length < cellSize);
  return createElement(
    "table",
    { class: isUpright ? "window upright" : "window", style },
    createElement("thead", {}, head),
    createElement("tbody", {}, ...body),
  );
}

/**
 * @param {CanvasRenderingContext2D} context
 * @param {string} text
 * @param {number} maxWidth
 */
function truncateText(context, text, maxWidth) {
  const maxLength = Math.floor((text.length * maxWidth) / context.measureText(text).width);
  return maxLength >= text.length ? text : `${text.slice(0, Math.max(1, maxLength - 2))}…`;
}

/**
 * @param {Matrix} matrix
 * @param {Viewport} view
 * @param {HTMLElement} container whose computed styles give the colors
 */
export function renderCanvas(matrix, { top, left, rowCount, columnCount, margin, cellSize: cellSize }, container) {
  const [width, height] = [margin + cellSize * columnCount, margin + cellSize * rowCount];
  const pixels = { width: width * devicePixelRatio, height: height * devicePixelRatio };
  const canvas = createElement("canvas", { ...pixels, style: `width:${width}px;height:${height}px` });
  const context = /** @type {CanvasRenderingContext2D} */ (canvas.getContext("2d"));
  context.scale(devicePixelRatio, devicePixelRatio);

  const styleSample = container.appendChild(createElement("i"));
  /** @type {Record<string, string>} */
  const fills = {};
  const getFill = (/** @type {string} */ className) =>
    (fills[className] ??= getComputedStyle(Object.assign(styleSample, { className })).backgroundColor);
  context.fillStyle = getFill("h0");
  context.fillRect(margin, margin, cellSize * columnCount, cellSize * rowCount);
  const dotSize = cellSize > 6 ? cellSize - 1 : Math.max(cellSize, 1.5);
  for (const cell of matrix.cells.values()) {
    const [row, column] = [matrix.nodeToIndex[cell.actual] - top, matrix.nodeToIndex[cell.predicted] - left];
    if (row < 0 || column < 0 || row >= rowCount || column >= columnCount) continue;
    context.fillStyle = getFill(getColorClass(matrix, cell, true));
    context.fillRect(margin + column * cellSize, margin + row * cellSize, dotSize, dotSize);
  }
  styleSample.remove();

  const { color, fontFamily } = getComputedStyle(container);
  Object.assign(context, { fillStyle: color, font: `11px ${fontFamily}`, textBaseline: "middle", textAlign: "right" });
  const step = cellSize >= NAME_HEIGHT ? 1 : Math.ceil((2 * NAME_HEIGHT) / cellSize);
  const formatLabel = (/** @type {number} */ position) =>
    truncateText(context, nodeNames[matrix.order[position]], margin - 6);
  for (let index = 0; index < rowCount; index += step)
    context.fillText(formatLabel(top + index), margin - 4, margin + (index + 0.5) * cellSize);
  context.rotate(-Math.PI / 2);
  context.textAlign = "left";
  for (let index = 0; index < columnCount; index += step)
    context.fillText(formatLabel(left + index), 4 - margin, margin + (index + 0.5) * cellSize);
  return canvas;
}
