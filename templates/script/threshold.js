// The decision threshold, set by a slider, by value, or by a target recall or precision.
import { report } from "./data.js";
import { getElement, replaceContent } from "./dom.js";
import { formatCount, formatDecimal, parseNumber, formatProportion } from "./numbers.js";
import { setState, getState, getSelectedModel, subscribe } from "./state.js";
import { createTable } from "./table.js";

/** @typedef {import("./data.js").ThresholdCounts} ThresholdCounts */

/**
 * @param {ThresholdCounts} points
 * @param {number} index
 */
export function computeRates({ tp, fp }, index) {
  return {
    recall: tp[index] / tp[0],
    precision: tp[index] / (tp[index] + fp[index]),
    f1: (2 * tp[index]) / (tp[index] + fp[index] + tp[0]),
    fpr: fp[index] / fp[0],
  };
}

const RATES = /** @type {const} */ (["recall", "precision"]);
export const THRESHOLD_STATE_KEYS = ["threshold", ...RATES];

/**
 * Returns the threshold with the highest precision at the target recall, or the reverse.
 * @param {ThresholdCounts} points
 */
function findThresholdForTarget(points) {
  const rate = RATES.find(getState);
  if (!rate) return undefined;
  const target = parseNumber(getState(rate)) / 100;
  const candidates = [...points.at.keys()].filter((index) => computeRates(points, index)[rate] >= target - 1e-12);
  const index =
    rate === "recall"
      ? candidates.at(-1)
      : candidates.findLast((candidate) => points.tp[candidate] === points.tp[candidates[0]]);
  return points.at[index ?? -1];
}

/**
 * Returns the stored point for the selected threshold, or the nearest if none has its counts.
 * @param {import("./data.js").Model} model
 * @param {ThresholdCounts} points
 */
export function findSelectedPoint(model, points) {
  const [{ at, tp, fp }, typed, truePositives] = [
    points,
    parseNumber(getState("threshold")),
    model.truePositives[report.positive ?? 0],
  ];
  const defaultThreshold =
    model.data.scores?.threshold ?? at[tp.findLastIndex((value) => value >= truePositives - 1e-9)];
  const requested = findThresholdForTarget(points) ?? (Number.isNaN(typed) ? defaultThreshold : typed);
  const next = at.findIndex((value) => value >= requested);
  const above = next < 0 ? at.length - 1 : next;
  const below = Math.max(0, above - 1);
  if (next <= 0 || at[above] === requested || tp[above] + fp[above] === tp[below] + fp[below])
    return { index: above, threshold: requested, isExact: true };
  const index = requested - at[below] < at[above] - requested ? below : above;
  return { index, threshold: at[index], isExact: false };
}

/** @param {string} id */
const getInput = (id) => /** @type {HTMLInputElement} */ (getElement(id));

function drawThreshold() {
  const model = getSelectedModel();
  const points = model.data.scores?.points;
  getElement("threshold").hidden = !points;
  if (!points) return;
  const { index, threshold, isExact } = findSelectedPoint(model, points);
  const [{ tp, fp }, rates] = [points, computeRates(points, index)];
  Object.assign(getInput("slider"), { max: tp.length - 1, value: index, ariaValueText: String(threshold) });
  getInput("typed").value = String(threshold);
  const cost = report.costs && (report.costs[0] * fp[index] + report.costs[1] * (tp[0] - tp[index])) / (tp[0] + fp[0]);
  const values = {
    Recall: formatProportion(rates.recall),
    Precision: formatProportion(rates.precision),
    F1: formatProportion(rates.f1),
    Found: formatCount(tp[index]),
    Missed: formatCount(tp[0] - tp[index]),
    "False alarms": formatCount(fp[index]),
    "Rightly passed": formatCount(fp[0] - fp[index]),
    ...(cost !== null && { "Cost per row": formatDecimal(cost, 3) }),
  };
  replaceContent(
    getElement("counts"),
    createTable("At this threshold", Object.keys(values), [Object.values(values).map((text) => [text, ""])]),
  );
  const rate = RATES.find(getState);
  for (const name of RATES) getInput(name).value = getState(name);
  replaceContent(
    getElement("threshold-note"),
    rate && findThresholdForTarget(points) === undefined && `No threshold reaches a ${rate} of ${getState(rate)}%. `,
    rate && parseNumber(getState(rate)) < 1 && `That is ${getState(rate)}%, and not a fraction. `,
    !isExact &&
      `The report holds no counts for ${getState("threshold")}, so this is the nearest threshold that it does. `,
    `A row is “${report.classes[report.positive ?? 0]}” from this score on. `,
    "A threshold that is picked on these rows should be confirmed on others.",
  );
}

/**
 * @param {string} key one of THRESHOLD_STATE_KEYS, which replaces the others
 * @param {string | number} value
 */
export function selectThreshold(key, value) {
  setState({ threshold: undefined, recall: undefined, precision: undefined, [key]: String(value).replace(",", ".") });
}

subscribe(["model", ...THRESHOLD_STATE_KEYS], drawThreshold);
getInput("slider").addEventListener("input", () =>
  selectThreshold("threshold", getSelectedModel().data.scores?.points?.at[getInput("slider").valueAsNumber] ?? ""),
);
getInput("typed").addEventListener("change", () => selectThreshold("threshold", getInput("typed").value));
for (const rate of RATES) getInput(rate).addEventListener("change", () => selectThreshold(rate, getInput(rate).value));
