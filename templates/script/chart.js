// The interactive score chart: ROC, precision-recall, calibration and metrics by threshold.
import { createCsvButton } from "./csv.js";
import { getModel, report } from "./data.js";
import { getElement, updateElement, createElement, replaceContent } from "./dom.js";
import { formatCount, formatProportion } from "./numbers.js";
import { createModelName } from "./pair.js";
import { AXIS_TITLES, buildSeries } from "./series.js";
import { getComparedModels, getState, defaultState, getSelectedModel, subscribe } from "./state.js";
import { createTable } from "./table.js";
import { selectThreshold, findSelectedPoint, THRESHOLD_STATE_KEYS } from "./threshold.js";

/** @typedef {import("./series.js").Series} Series */

const MARGINS = { left: 48, right: 16, top: 10, bottom: 42 };
const DASH_PATTERNS = ["", "7 3", "2 3", "9 3 2 3"];
const LOG_SCALE_CURVES = ["roc", "threshold"];
const RARE_CLASS_PROPORTION = 0.05;
const MIN_CONNECTED_BIN_ROWS = 10;

/** @type {{ series: Series, point: import("./series.js").Point, x: number, y: number }[]} */
let plottedPoints = [];
let highlightedIndex = -1;

/** @type {(tag: string, attributes: import("./dom.js").Attributes, ...children: import("./dom.js").Child[]) => Element} */
const createSvgElement = (tag, attributes, ...children) =>
  updateElement(document.createElementNS(getElement("chart").namespaceURI, tag), attributes, ...children);

/**
 * Returns the ticks of the x axis, and a function from a value to its position from 0 to 1.
 * @param {Series[]} series
 * @param {string} curveType
 * @returns {{ at: (value: number) => number, ticks: number[] }}
 */
function buildXScale(series, curveType) {
  const values = series.flatMap(({ points }) => points.map(({ x }) => x));
  if (curveType === "threshold" && !series[0]?.model.data.scores?.bins && values.length) {
    // Raw scores are shown from their 1st to their 99th percentile, to exclude outliers.
    const { points } = series[0];
    const [low, high] = [0.01, 0.99].map((fraction) => points[Math.floor(fraction * (points.length - 1))].x);
    const ticks = [0, 0.25, 0.5, 0.75, 1].map((fraction) => Number((low + fraction * (high - low)).toPrecision(3)));
    return { at: (value) => (value - low) / (high - low || 1), ticks };
  }
  if (getState("scale") !== "log" || !LOG_SCALE_CURVES.includes(curveType))
    return { at: (value) => value, ticks: [0, 0.25, 0.5, 0.75, 1] };
  const minPositive = values.reduce((low, value) => (value > 0 ? Math.min(low, value) : low), 0.1);
  const decades = Math.min(5, Math.ceil(-Math.log10(minPositive)));
  const ticks = [0, ...Array.from({ length: decades + 1 }, (_, index) => Number(`1e-${index}`))];
  return { at: (value) => Math.log1p(3 * value * 10 ** decades) / Math.log1p(3 * 10 ** decades), ticks };
}

/** @param {number} index */
function highlightPoint(index) {
  if (!plottedPoints[index]) return;
  highlightedIndex = index;
  const { series, point, x, y } = plottedPoints[index];
  updateElement(getElement("chart").querySelector(".reading") ?? createSvgElement("g", {}), { cx: x, cy: y, r: 6 });
  replaceContent(getElement("point"), createModelName(series.model), `: ${point.describe()}`);
}

function drawChart() {
  const [container, model, curveType] = [
    getElement("chart"),
    getSelectedModel(),
    getState("curve") in AXIS_TITLES ? getState("curve") : "roc",
  ];
  const modelScope = curveType === "threshold" ? "alone" : getState("draw");
  const others =
    modelScope === "all"
      ? report.models.map((_, index) => getModel(index))
      : modelScope === "pair"
        ? getComparedModels()
        : [];
  const series = [...new Set([model, ...others])].flatMap((item) => buildSeries(item, curveType));
  const missingData = !model.data.scores
    ? "scores"
    : curveType === "calibration" && !model.data.scores.bins && "probabilities";
  getElement("scale-choice").hidden =
    !LOG_SCALE_CURVES.includes(curveType) || (curveType === "threshold" && !model.data.scores?.bins);
  document.getElementById("draw-choice")?.toggleAttribute("hidden", curveType === "threshold");
  getElement("no-scores").hidden = !missingData;
  replaceContent(
    getElement("no-scores"),
    createModelName(model),
    ` has no ${missingData}. Choose another model above.`,
  );

  const width = Math.min(760, getElement("curves").clientWidth);
  const height = Math.max(280, 0.62 * width);
  const [left, right, top, bottom] = [MARGINS.left, width - MARGINS.right, MARGINS.top, height - MARGINS.bottom];
  const scale = buildXScale(series, curveType);
  const toPixelX = (/** @type {number} */ x) => left + Math.max(0, Math.min(1, scale.at(x))) * (right - left);
  const toPixelY = (/** @type {number} */ y) => bottom - y * (bottom - top);
  const createText = (
    /** @type {number} */ x,
    /** @type {number} */ y,
    /** @type {string} */ content,
    anchor = "middle",
    transform = "",
  ) => createSvgElement("text", { x, y, "text-anchor": anchor, transform: transform || false }, content);
  const formatTick = (/** @type {number} */ value) =>
    String(curveType === "threshold" ? value : Number((100 * value).toPrecision(6)));
  const diagonal = Array.from({ length: 101 }, (_, index) => (index / 100) ** 4).map(
    (value) => `${toPixelX(value)},${toPixelY(value)}`,
  );

  const lines = series.map(({ model: seriesModel, points }, index) => {
    const joined = points.filter(({ rows }) => rows === undefined || rows >= MIN_CONNECTED_BIN_ROWS);
    // Steps, since linear interpolation would overstate precision between tied scores.
    const steps = joined.map(({ x, y }) =>
      curveType === "precision_recall" ? `V${toPixelY(y)}H${toPixelX(x)}` : `L${toPixelX(x)} ${toPixelY(y)}`,
    );
    const start = joined[0] ? `M${toPixelX(joined[0].x)} ${toPixelY(joined[0].y)}` : "";
    const maxRows = Math.max(...points.map(({ rows }) => rows ?? 0).filter(Boolean), 1);
    const dots = points.flatMap(({ x, y, rows }) =>
      rows
        ? [createSvgElement("circle", { cx: toPixelX(x), cy: toPixelY(y), r: 2 + 7 * Math.sqrt(rows / maxRows) })]
        : [],
    );
    const path = createSvgElement("path", {
      class: "line",
      d: start + steps.join(""),
      "stroke-dasharray": DASH_PATTERNS[index % DASH_PATTERNS.length],
    });
    return createSvgElement("g", { class: seriesModel.colorClass }, path, ...dots);
  });
  plottedPoints = series.flatMap((item) =>
    item.points.map((point) => ({ series: item, point, x: toPixelX(point.x), y: toPixelY(point.y) })),
  );
  const thresholdCounts = model.data.scores?.points;
  const threshold = thresholdCounts && thresholdCounts.at[findSelectedPoint(model, thresholdCounts).index];
  const marks = plottedPoints.filter(
    (item) => item.series.model === model && item.point.threshold === threshold && thresholdCounts,
  );

  replaceContent(
    updateElement(container, { width, height }),
    ...scale.ticks.flatMap((x) => [
      createSvgElement("path", { class: "grid", d: `M${toPixelX(x)} ${top}V${bottom}` }),
      createText(toPixelX(x), bottom + 16, formatTick(x)),
    ]),
    ...[0, 25, 50, 75, 100].flatMap((y) => [
      createSvgElement("path", { class: "grid", d: `M${left} ${toPixelY(y / 100)}H${right}` }),
      createText(left - 6, toPixelY(y / 100) + 4, String(y), "end"),
    ]),
    createText((left + right) / 2, height - 6, AXIS_TITLES[curveType][0]),
    createText(-(top + bottom) / 2, 12, AXIS_TITLES[curveType][1], "middle", "rotate(-90)"),
    ["roc", "calibration"].includes(curveType) &&
      createSvgElement("polyline", { class: "guide", points: diagonal.join(" ") }),
    ...lines.reverse(),
    ...marks.map(({ x, y }) => createSvgElement("circle", { class: model.colorClass, cx: x, cy: y, r: 5 })),
    createSvgElement("circle", { class: "reading" }),
  );
  const createLegendLine = (/** @type {number} */ index) =>
    createSvgElement("path", {
      class: `line ${series[index].model.colorClass}`,
      d: "M0 4H26",
      "stroke-dasharray": DASH_PATTERNS[index % DASH_PATTERNS.length],
    });
  replaceContent(
    getElement("legend"),
    ...series.map(({ name }, index) =>
      createElement("span", {}, createSvgElement("svg", { width: 26, height: 8 }, createLegendLine(index)), ` ${name}`),
    ),
  );
  highlightedIndex = plottedPoints.indexOf(marks[0]);
  if (highlightedIndex < 0) replaceContent(getElement("point"), "Point at a curve to read it.");
  highlightPoint(highlightedIndex);
  drawBins(curveType === "calibration" ? model.data.scores?.bins : null);
}

/** @param {number[][] | null | undefined} bins */
function drawBins(bins) {
  const columnTitles = ["Mean probability", "Came true", "Rows"];
  /** @type {import("./data.js").FormattedEstimate[][] | undefined} */
  const rows = bins?.map(([predicted, observed, rowCount]) => [
    [formatProportion(predicted), ""],
    [formatProportion(observed), ""],
    [formatCount(rowCount), ""],
  ]);
  const note = createElement(
    "p",
    { class: "aside" },
    "The bins of ",
    createModelName(getSelectedModel()),
    `. Dots grow with their rows, and those of under ${MIN_CONNECTED_BIN_ROWS} are not joined.`,
  );
  replaceContent(
    getElement("bins"),
    ...(rows
      ? [
          note,
          createTable("Calibration", columnTitles, rows),
          createCsvButton("Calibration", () => [columnTitles, rows]),
        ]
      : []),
  );
}

/** @param {MouseEvent} event */
function highlightNearestPoint(event) {
  const { x, y } = getElement("chart").getBoundingClientRect();
  const distances = plottedPoints.map((plotted) =>
    Math.hypot(x + plotted.x - event.clientX, y + plotted.y - event.clientY),
  );
  highlightPoint(distances.reduce((nearest, distance, index) => (distance < distances[nearest] ? index : nearest), 0));
}

function selectHighlightedThreshold() {
  const { series, point } = plottedPoints[highlightedIndex] ?? {};
  if (series?.model === getSelectedModel() && point.threshold !== undefined)
    selectThreshold("threshold", point.threshold);
}

const { support, total } = getModel(0);
const isRare = report.positive !== null && support[report.positive] < RARE_CLASS_PROPORTION * total;
defaultState.scale = isRare ? "log" : "even";
subscribe(["model", "against", "curve", "draw", "scale", ...THRESHOLD_STATE_KEYS], drawChart);
addEventListener("resize", () => getElement("curves").clientWidth && drawChart());
getElement("chart").addEventListener("pointermove", highlightNearestPoint);
getElement("chart").addEventListener("click", (event) => {
  highlightNearestPoint(event);
  selectHighlightedThreshold();
});
getElement("chart").addEventListener("keydown", (event) => {
  const step = { ArrowLeft: -1, ArrowRight: 1 }[event.key];
  if (step)
    highlightPoint(
      Math.max(0, Math.min(plottedPoints.length - 1, highlightedIndex + step * (event.shiftKey ? 20 : 1))),
    );
  if (step) event.preventDefault();
  if (event.key === "Enter") selectHighlightedThreshold();
});
