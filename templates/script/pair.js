// The overall metrics of the compared models.
import { createCsvButton } from "./csv.js";
import { report } from "./data.js";
import { insertWordBreaks, getElement, createElement, replaceContent } from "./dom.js";
import { formatCount, formatQuantity } from "./numbers.js";
import { getComparedModels, getBaselineModel, getSelectedModel, subscribe } from "./state.js";
import { createTable } from "./table.js";

/** @type {Record<string, string>} */
const OUTCOME_LABELS = {
  better: "better",
  worse: "worse",
  close: "too close to call",
  untested: "not tested",
  undefined: "undefined",
};

/** @param {{ name: string }} model */
export const createModelName = (model) => createElement("b", { class: "who" }, ...insertWordBreaks(model.name));

function drawPair() {
  const [model, baseline, metric] = [getSelectedModel(), getBaselineModel(), report.metrics[report.rankBy]];
  const formatValue = (/** @type {typeof model} */ item) =>
    item.data.metrics[report.rankBy][0].replace(/\d$/, metric.isProportion ? "$&%" : "$&");
  const pair = baseline && model.data.pairs[baseline.index];
  const interval = pair?.interval && ` (${report.arePairsAdjusted ? "adjusted " : ""}95% interval ${pair.interval})`;
  replaceContent(
    getElement("pair"),
    `${metric.name} is ${formatValue(model)} for `,
    createModelName(model),
    ...(baseline ? [` and ${formatValue(baseline)} for `, createModelName(baseline)] : []),
    ...(pair
      ? [`: ${pair.value}${interval}, `, createElement("b", { class: pair.outcome }, OUTCOME_LABELS[pair.outcome])]
      : []),
    ".",
    ...(typeof pair?.fixed === "number"
      ? [
          " ",
          createModelName(model),
          ` fixes ${formatQuantity(pair.fixed, report.terminology.row)} and breaks ${formatCount(pair.broken ?? 0)}.`,
        ]
      : []),
  );

  const columnTitles = ["Metric", "Meaning", ...getComparedModels().map((item) => item.name)];
  const rows = report.metrics.map((item, index) => [
    item.name,
    item.description,
    ...getComparedModels().map(({ data }) => data.metrics[index]),
  ]);
  replaceContent(
    getElement("pair-metrics"),
    createTable("All metrics", columnTitles, rows),
    createCsvButton("All metrics", () => [columnTitles, rows]),
  );
}

subscribe(["model", "against"], drawPair);
