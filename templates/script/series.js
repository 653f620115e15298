// The series of each curve type, with a description of each point.
import { formatCount, formatQuantity, formatPercent } from "./numbers.js";
import { computeRates } from "./threshold.js";

/** @typedef {import("./data.js").Model} Model */
/** @typedef {{ x: number, y: number, describe: () => string, threshold?: number, rows?: number }} Point */
/** @typedef {{ model: Model, name: string, points: Point[] }} Series */

/** @type {Record<string, [x: string, y: string]>} */
export const AXIS_TITLES = {
  roc: ["False positive rate (%)", "Recall (%)"],
  precision_recall: ["Recall (%)", "Precision (%)"],
  calibration: ["Predicted probability (%)", "How often it came true (%)"],
  threshold: ["Threshold", "Percent"],
};

/**
 * @param {Model} model
 * @param {import("./data.js").ThresholdCounts} points
 * @param {string} curveType
 * @returns {Series[]}
 */
function buildThresholdSeries(model, points, curveType) {
  /** @type {(name: string, x: "threshold" | "recall" | "fpr", y: "recall" | "precision" | "f1") => Series} */
  const buildLine = (name, x, y) => {
    const allPoints = points.at.map((threshold, index) => {
      const rates = { ...computeRates(points, index), threshold };
      const describe = () =>
        `from ${threshold}, recall is ${formatPercent(rates.recall)} and precision ${formatPercent(rates.precision)}, ` +
        `with ${formatQuantity(points.fp[index], "false alarm")} (${formatPercent(rates.fpr)}).`;
      return { x: rates[x], y: rates[y], threshold, describe };
    });
    const definedPoints = allPoints.filter((point) => !Number.isNaN(point.y));
    return { model, name, points: x === "threshold" ? definedPoints : definedPoints.reverse() };
  };
  if (curveType === "roc") return [buildLine(model.name, "fpr", "recall")];
  if (curveType === "precision_recall") return [buildLine(model.name, "recall", "precision")];
  return [
    buildLine("F1", "threshold", "f1"),
    buildLine("Precision", "threshold", "precision"),
    buildLine("Recall", "threshold", "recall"),
  ];
}

/**
 * @param {Model} model
 * @param {string} curveType
 * @returns {Series[]}
 */
export function buildSeries(model, curveType) {
  const scores = model.data.scores;
  if (curveType === "calibration") {
    const points = scores?.bins?.map(([x, y, rows]) => {
      const describe = () =>
        `it says ${formatPercent(x)} on average for ${formatCount(rows)} of the rows, and ${formatPercent(y)} come true.`;
      return { x, y, rows, describe };
    });
    return points ? [{ model, name: model.name, points }] : [];
  }
  if (scores?.points) return buildThresholdSeries(model, scores.points, curveType);
  const [xs, ys] = scores?.lines[curveType] ?? [];
  const [xTitle, yTitle] = AXIS_TITLES[curveType].map((title) => title.replace(" (%)", "").toLowerCase());
  const points = xs?.map((x, index) => ({
    x,
    y: ys[index],
    describe: () => `${yTitle} is ${formatPercent(ys[index])} at a ${xTitle} of ${formatPercent(x)}.`,
  }));
  return points ? [{ model, name: model.name, points }] : [];
}
