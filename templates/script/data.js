// The page data that render/sections/explore.py embeds. Classes and models are indices into `report`'s lists.

import { formatProportion } from "./numbers.js";

/** @typedef {[value: string, interval: string]} FormattedEstimate */
/** @typedef {[values: number[], lows: number[], highs: number[]]} TextIndices into a model's `texts` */
/** @typedef {{ name: string, description: string, isProportion: boolean, sign: number }} Metric */
/** @typedef {{ id: string?, values: string[], image: string?, actual: number[], predicted: (number[] | null)[] }} Example */
/** @typedef {{ at: number[], tp: number[], fp: number[] }} ThresholdCounts the lowest threshold first */
/**
 * @typedef {object} ReportData
 * @property {string[]} classes
 * @property {number[]} actual
 * @property {{ row: string, rows: string, label: string, labels: string }} terminology
 * @property {[key: string, heading: string][]} rates
 * @property {{ heatSteps: number, differenceSteps: number, minSaturation: number, saturationSteps: number }} colorScale
 * @property {number?} noLabel the last of the classes, in a multi-label task
 * @property {{ names: string[], of: number[] }?} parents
 * @property {number?} positive
 * @property {string[]} models
 * @property {number[]} colorIndices
 * @property {number?} against
 * @property {number} baseline
 * @property {boolean} arePairsAdjusted
 * @property {boolean} paired
 * @property {boolean} isWeighted
 * @property {[fp: number, fn: number]?} costs
 * @property {Metric[]} metrics
 * @property {number} rankBy
 * @property {[column: string, value: string][]} slices
 * @property {Metric[]} sliceMetrics
 * @property {"recall" | "f1"} testedRate the per-class metric on which models are compared
 * @property {{ maxRowsPerCell: number, columns: string[], rows: Example[] }?} examples
 */
/**
 * @typedef {object} ModelData
 * @property {FormattedEstimate[]} metrics
 * @property {({ value: string, interval: string, outcome: string, fixed: number?, broken: number? }?)[]} pairs
 * @property {number[]} lengths the number of cells in `predicted` and `counts` per true class
 * @property {number[]} predicted
 * @property {number[]} counts
 * @property {boolean} hasCounts
 * @property {number[]?} falsePositives per label, in a multi-label task
 * @property {Record<string, TextIndices>} rates
 * @property {{ difference: TextIndices, significant: number[], fixed: number[], broken: number[] }?} change from the baseline
 * @property {{ threshold: number?, points: ThresholdCounts?, lines: Record<string, number[][]>, bins: number[][]? }?} scores
 * @property {({ rows: number, isWeak: boolean, values: (number | null)[], estimates: FormattedEstimate[] }?)[]} slices
 * @property {Record<number, string>} aucs of each class against the rest
 * @property {string[]} texts
 */

const dataBlocks = document.querySelectorAll("script[type='application/json']");

/** @type {ReportData} */
export const report = JSON.parse(dataBlocks[0].textContent ?? "");

/** The names of the nodes: the classes, then their parents. A node is a row of a list or a matrix. */
export const nodeNames = [...report.classes, ...(report.parents?.names ?? [])];

/** @param {number} classIndex */
export const getParent = (classIndex) =>
  report.parents ? report.classes.length + report.parents.of[classIndex] : classIndex;

/** @param {number} node */
export const isParent = (node) => node >= report.classes.length;

export class Model {
  /** @param {number} index */
  constructor(index) {
    this.index = index;
    this.name = report.models[index];
    this.colorClass = `m${report.colorIndices[index]}`;
    /** @type {ModelData} */
    this.data = JSON.parse(dataBlocks[index + 1].textContent ?? "");
    this.significant = new Set(this.data.change?.significant);
    this.actual = this.data.lengths.flatMap((length, classIndex) => Array(length).fill(classIndex));
    this.support = new Float64Array(nodeNames.length);
    this.predictedCounts = new Float64Array(nodeNames.length);
    this.truePositives = new Float64Array(nodeNames.length);
    this.data.counts.forEach((count, cell) => {
      const classIndex = this.actual[cell];
      this.support[classIndex] += count;
      this.predictedCounts[this.data.predicted[cell]] += count;
      if (this.data.predicted[cell] === classIndex) this.truePositives[classIndex] = count;
    });
    this.total = this.support.reduce((sum, support) => sum + support);
    for (const sums of report.parents ? [this.support, this.predictedCounts, this.truePositives] : [])
      report.classes.forEach((_, classIndex) => (sums[getParent(classIndex)] += sums[classIndex]));
  }

  /**
   * Returns the total that a cell is divided by.
   * @param {string} normalization actual, predicted or all
   * @param {number} actual
   * @param {number} predicted
   */
  getDenominator(normalization, actual, predicted) {
    return normalization === "all"
      ? this.total
      : normalization === "predicted"
        ? this.predictedCounts[predicted]
        : this.support[actual];
  }

  /**
   * Returns the count of a cell, whose row and column may each be a class or a parent.
   * @param {number} actual
   * @param {number} predicted
   */
  getCellCount(actual, predicted) {
    const belongsTo = (/** @type {number} */ classIndex, /** @type {number} */ node) =>
      classIndex === node || getParent(classIndex) === node;
    const isInCell = (/** @type {number} */ index) =>
      belongsTo(this.actual[index], actual) && belongsTo(this.data.predicted[index], predicted);
    return this.data.counts.reduce((sum, count, index) => sum + (isInCell(index) ? count : 0), 0);
  }

  /** @param {number} classIndex */
  getRecall(classIndex) {
    return this.truePositives[classIndex] / this.support[classIndex];
  }

  /**
   * Returns the value of `report.testedRate` for a class.
   * @param {number} classIndex
   */
  getTestedRate(classIndex) {
    if (report.testedRate === "recall" || !this.data.falsePositives) return this.getRecall(classIndex);
    return (
      (2 * this.truePositives[classIndex]) /
      (this.support[classIndex] + this.truePositives[classIndex] + this.data.falsePositives[classIndex])
    );
  }

  /**
   * Returns one row or column of the confusion matrix, as counts by class index.
   * @param {number} classIndex
   * @param {boolean} isColumn
   */
  getLine(classIndex, isColumn = false) {
    const [lineCodes, otherCodes] = isColumn ? [this.data.predicted, this.actual] : [this.actual, this.data.predicted];
    /** @type {Map<number, number>} */
    const counts = new Map();
    lineCodes.forEach((code, cell) => code === classIndex && counts.set(otherCodes[cell], this.data.counts[cell]));
    return counts;
  }

  /**
   * @param {string} rate
   * @param {number} classIndex
   * @returns {FormattedEstimate}
   */
  getRate(rate, classIndex) {
    if (isParent(classIndex)) return [rate === "recall" ? formatProportion(this.getRecall(classIndex)) : "", ""];
    const [value, low, high] = this.data.rates[rate].map((indices) => this.data.texts[indices[classIndex]]);
    return [value || "n/a", low && `${low}–${high}`];
  }

  /**
   * Returns this model's tested rate minus `other`'s. It has an interval only if one is the report's baseline.
   * @param {Model} other
   * @param {number} classIndex
   */
  compareClass(other, classIndex) {
    const difference = this.getTestedRate(classIndex) - other.getTestedRate(classIndex);
    const testedModel = other.index === report.baseline ? this : this.index === report.baseline ? other : null;
    const change = testedModel?.data.change;
    if (!change || isParent(classIndex)) return { size: difference, interval: "", outcome: "", fixed: 0, broken: 0 };
    const bounds = change.difference.slice(1).map((indices) => testedModel.data.texts[indices[classIndex]]);
    const negateBounds = () =>
      bounds.map((bound) => bound.replace(/[+−]/, (sign) => (sign === "+" ? "−" : "+"))).reverse();
    const [fixed, broken] = testedModel === this ? [change.fixed, change.broken] : [change.broken, change.fixed];
    return {
      size: difference,
      interval: bounds[0] && (testedModel === this ? bounds : negateBounds()).join(" to "),
      outcome: testedModel.significant.has(classIndex) ? (difference < 0 ? "worse" : "better") : "",
      fixed: fixed[classIndex],
      broken: broken[classIndex],
    };
  }
}

/** @type {Model[]} */
const modelCache = [];

/** @param {number} index */
export const getModel = (index) => (modelCache[index] ??= new Model(index));
