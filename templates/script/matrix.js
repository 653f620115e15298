// The interactive confusion matrix: cursor, selection, zoom and pan.
import { buildSelectedMatrix } from "./cells.js";
import { isParent, nodeNames } from "./data.js";
import { toggleParents } from "./parents.js";
import { getElement, createElement, replaceContent } from "./dom.js";
import { MIN_ANNOTATED_CELL_SIZE, renderCanvas, renderTable } from "./rendering.js";
import { createModelName } from "./pair.js";
import { describeCell, formatFraction } from "./panel.js";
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

const MAX_CELL_SIZE = 68;
const MIN_COLUMNS = 4;
const MAX_UNKNOWN_LABEL_COLUMNS = 3;
const MIN_DRAG_PIXELS = 4;

const matrixElement = getElement("matrix");
const cursorMarker = createElement("i", { class: "cursor" });
const rowMarker = createElement("i", { class: "chosen" });
/** @type {import("./cells.js").Matrix} */
let matrix;
let viewport = { top: 0, left: 0, rowCount: 1, columnCount: 1, margin: 0, cellSize: 1 };
let cursor = { row: 0, column: 0 };

/** @type {(value: number, low: number, high: number) => number} */
const clampToInteger = (value, low, high) => Math.max(low, Math.min(high, Math.round(value)));
const getFullColumnCount = () => Math.min(matrix.order.length, matrix.rowCount + MAX_UNKNOWN_LABEL_COLUMNS);

/**
 * @param {number} top
 * @param {number} left
 * @param {number} requestedCount the number of columns
 */
function renderViewport(top, left, requestedCount) {
  const columnCount = clampToInteger(requestedCount, Math.min(MIN_COLUMNS, getFullColumnCount()), matrix.order.length);
  const rowCount = Math.min(columnCount, matrix.rowCount);
  const maxNameLength = matrix.order.reduce(
    (maxLength, classIndex) => Math.max(maxLength, nodeNames[classIndex].length),
    0,
  );
  const margin = Math.round(Math.min(14 + 8 * maxNameLength, 130, 0.3 * matrixElement.clientWidth));
  const availableSize = Math.min(MAX_CELL_SIZE, (matrixElement.clientWidth - margin) / columnCount);
  const cellSize = availableSize >= MIN_ANNOTATED_CELL_SIZE ? Math.floor(availableSize) : availableSize;
  viewport = {
    top: clampToInteger(top, 0, matrix.rowCount - rowCount),
    left: clampToInteger(left, 0, matrix.order.length - columnCount),
    rowCount,
    columnCount,
    margin,
    cellSize,
  };
  replaceContent(
    matrixElement,
    (cellSize >= MIN_ANNOTATED_CELL_SIZE ? renderTable : renderCanvas)(matrix, viewport, matrixElement),
    rowMarker,
    cursorMarker,
  );
  positionMarkers();
}

/**
 * @param {HTMLElement} marker
 * @param {number} row
 * @param {number} column
 * @param {number} columns
 */
function positionMarker(marker, row, column, columns) {
  const { top, left, rowCount, columnCount, margin, cellSize } = viewport;
  marker.hidden = row < top || row >= top + rowCount || column < left || column >= left + columnCount;
  const [x, y] = [margin + (column - left) * cellSize, margin + (row - top) * cellSize];
  marker.style.cssText = `left:${x}px;top:${y}px;width:${columns * cellSize}px;height:${cellSize}px`;
}

function positionMarkers() {
  positionMarker(rowMarker, matrix.nodeToIndex[getSelectedClass("class")] ?? -1, viewport.left, viewport.columnCount);
  positionMarker(cursorMarker, cursor.row, cursor.column, 1);
}

/** @type {(model: import("./data.js").Model, actual: number, predicted: number) => string} */
const formatCell = (model, actual, predicted) =>
  formatFraction(model, model.getCellCount(actual, predicted), model.getDenominator(getState("of"), actual, predicted));

/**
 * @param {number} row
 * @param {number} column
 */
function moveCursor(row, column) {
  cursor = {
    row: clampToInteger(row, 0, matrix.rowCount - 1),
    column: clampToInteger(column, 0, matrix.order.length - 1),
  };
  const [actual, predicted] = [matrix.order[cursor.row], matrix.order[cursor.column]];
  const descriptions = getComparedModels().flatMap((model) => [
    " ",
    createModelName(model),
    ` ${formatCell(model, actual, predicted)}.`,
  ]);
  replaceContent(getElement("cell"), `“${nodeNames[actual]}” ${describeCell(actual, predicted)}:`, ...descriptions);
  positionMarkers();
}

/** @type {(top: number, left: number, columnCount: number) => void} */
function setViewport(top, left, columnCount) {
  renderViewport(top, left, columnCount);
  setState({
    window:
      viewport.columnCount === getFullColumnCount() && !viewport.left
        ? undefined
        : [viewport.top, viewport.left, viewport.columnCount].join(),
  });
}

/** @param {number} factor of the number of columns, around the cursor */
function zoom(factor) {
  const maxAnnotatedCount = Math.floor((matrixElement.clientWidth - viewport.margin) / MIN_ANNOTATED_CELL_SIZE);
  const requestedCount = Math.round(viewport.columnCount * factor);
  const columnCount =
    viewport.columnCount > maxAnnotatedCount && requestedCount < 1.5 * maxAnnotatedCount && factor < 1
      ? maxAnnotatedCount
      : requestedCount;
  setViewport(cursor.row - columnCount / 2 + 0.5, cursor.column - columnCount / 2 + 0.5, columnCount);
}

function keepCursorInView() {
  const { top, left, rowCount, columnCount } = viewport;
  const [row, column] = [
    clampToInteger(top, cursor.row - rowCount + 1, cursor.row),
    clampToInteger(left, cursor.column - columnCount + 1, cursor.column),
  ];
  if (row !== top || column !== left) setViewport(row, column, columnCount);
}

/**
 * Selects a class or a cell, or expands a collapsed parent.
 * @param {number[]} nodes a true node, and optionally a predicted one
 */
function selectNodes(...nodes) {
  if (nodes.some(isParent)) toggleParents(...nodes.filter(isParent));
  else selectClass(nodes[0], nodes[1]);
}

const selectCursorCell = () => selectNodes(matrix.order[cursor.row], matrix.order[cursor.column]);

/**
 * Moves the cursor to the pointer, or from a class name to its diagonal cell. Returns what was hit.
 * @param {MouseEvent} event
 */
function moveCursorToPointer(event) {
  const { x, y } = matrixElement.getBoundingClientRect();
  const [row, column] = [event.clientY - y, event.clientX - x].map((offset) =>
    Math.floor((offset - viewport.margin) / viewport.cellSize),
  );
  if (row >= viewport.rowCount || column >= viewport.columnCount || (row < 0 && column < 0)) return null;
  moveCursor(
    row < 0 ? viewport.left + column : viewport.top + row,
    column < 0 ? viewport.top + row : viewport.left + column,
  );
  return row < 0 || column < 0 ? "name" : "cell";
}

/** @type {{ x: number, y: number, top: number, left: number, hasMoved: boolean }?} */
let drag = null;
matrixElement.addEventListener("pointerdown", (event) => {
  drag = { x: event.clientX, y: event.clientY, top: viewport.top, left: viewport.left, hasMoved: false };
  matrixElement.setPointerCapture(event.pointerId);
});
matrixElement.addEventListener("pointermove", (event) => {
  if (!drag) return void moveCursorToPointer(event);
  const [deltaX, deltaY] = [event.clientX - drag.x, event.clientY - drag.y];
  drag.hasMoved ||= Math.hypot(deltaX, deltaY) > MIN_DRAG_PIXELS;
  if (drag.hasMoved)
    renderViewport(drag.top - deltaY / viewport.cellSize, drag.left - deltaX / viewport.cellSize, viewport.columnCount);
});
matrixElement.addEventListener("pointerup", (event) => {
  const target = !drag?.hasMoved && moveCursorToPointer(event);
  if (target === "cell") selectCursorCell();
  else if (target === "name") selectNodes(matrix.order[cursor.row]);
  else setViewport(viewport.top, viewport.left, viewport.columnCount);
  drag = null;
});
matrixElement.addEventListener("pointercancel", () => (drag = null));
matrixElement.addEventListener("dblclick", () => zoom(1 / 3));
matrixElement.addEventListener("keydown", (event) => {
  const stride = event.shiftKey ? Math.ceil(viewport.columnCount / 2) : 1;
  const createStepAction = (/** @type {number} */ deltaY, /** @type {number} */ deltaX) => () => {
    moveCursor(cursor.row + stride * deltaY, cursor.column + stride * deltaX);
    keepCursorInView();
  };
  const keys = {
    ArrowUp: createStepAction(-1, 0),
    ArrowDown: createStepAction(1, 0),
    ArrowLeft: createStepAction(0, -1),
    ArrowRight: createStepAction(0, 1),
  };
  const action = {
    ...keys,
    Enter: selectCursorCell,
    "+": () => zoom(1 / 3),
    "=": () => zoom(1 / 3),
    "-": () => zoom(3),
  }[event.key];
  if (!action || event.ctrlKey || event.metaKey || event.altKey) return;
  event.preventDefault();
  action();
});
document.getElementById("zoom-in")?.addEventListener("click", () => zoom(1 / 3));
document.getElementById("zoom-out")?.addEventListener("click", () => zoom(3));
document.getElementById("zoom-all")?.addEventListener("click", () => setViewport(0, 0, getFullColumnCount()));

function moveCursorToSelection() {
  const [row, column] = [
    matrix.nodeToIndex[getSelectedClass("class")] ?? -1,
    matrix.nodeToIndex[getSelectedClass("predicted")] ?? -1,
  ];
  if (row >= 0) moveCursor(row, column < 0 ? row : column);
  else moveCursor(cursor.row, cursor.column);
}

function redraw() {
  const [top, left, columnCount] = getState("window").split(",").map(Number);
  renderViewport(top || 0, left || 0, columnCount || getFullColumnCount());
  matrixElement.classList.toggle("zoomed", viewport.columnCount < getFullColumnCount());
}

subscribe(["model", "against", "matrix", "of", "order", "unfolded"], () => {
  matrix = buildSelectedMatrix();
  redraw();
  moveCursorToSelection();
});
subscribe(["model", "against"], () => {
  const options = document.querySelectorAll("[name=matrix] option");
  [getSelectedModel(), getBaselineModel()].forEach((model, index) =>
    options[index]?.replaceChildren(model?.name ?? "the other"),
  );
});
subscribe(["window"], () => matrixElement.classList.toggle("zoomed", viewport.columnCount < getFullColumnCount()));
subscribe(["class", "predicted", "order"], () => {
  moveCursorToSelection();
  if (getSelectedClass("class") >= 0 && cursorMarker.hidden) zoom(1);
});
addEventListener("resize", () => matrixElement.clientWidth && redraw());
matchMedia("(prefers-color-scheme: dark)").addEventListener("change", redraw);
