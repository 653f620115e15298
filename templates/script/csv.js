// CSV export of any table, with an interval's bounds in separate columns.
import { createElement } from "./dom.js";

/** @typedef {import("./data.js").FormattedEstimate} FormattedEstimate */

/**
 * @param {string} text
 * @param {boolean} isNumeric
 */
function encodeField(text, isNumeric) {
  const value = isNumeric && /^[+−]?[\d,.]+$/.test(text) ? text.replace(/[+,]/g, "").replace("−", "-") : text;
  // A spreadsheet would evaluate text that starts like a formula.
  const escaped = /^\s*[=+@-]/.test(value) && Number.isNaN(Number(value)) ? `'${value}` : value;
  return /[",\r\n]/.test(escaped) ? `"${escaped.replaceAll('"', '""')}"` : escaped;
}

/**
 * Returns the CSV fields of a name, or of an estimate and its bounds.
 * @param {string | FormattedEstimate} cell
 */
function encodeCell(cell) {
  if (!Array.isArray(cell)) return [encodeField(cell, false)];
  return [cell[0], ...cell[1].split(/–| to /).filter(Boolean)].map((text) => encodeField(text, true));
}

/**
 * @param {string} name
 * @param {() => [columnTitles: string[], rows: (string | FormattedEstimate)[][]]} getContent names are strings
 */
export function createCsvButton(name, getContent) {
  const click = () => {
    const [columnTitles, rows] = getContent();
    const encodedRows = rows.map((row) => row.map(encodeCell));
    const widths = columnTitles.map((_, index) =>
      encodedRows.reduce((maxWidth, row) => Math.max(maxWidth, row[index]?.length ?? 0), 1),
    );
    const suffixes = [[""], ["", " (detail)"], ["", " (low)", " (high)"]];
    const lines = [
      columnTitles.flatMap((text, index) =>
        suffixes[widths[index] - 1].map((suffix) => encodeField(text + suffix, false)),
      ),
      ...encodedRows.map((row) =>
        row.flatMap((fields, index) =>
          Array.from({ length: widths[index] }, (_, fieldIndex) => fields[fieldIndex] ?? ""),
        ),
      ),
    ];
    const file = new Blob(["\ufeff", lines.map((line) => `${line.join(",")}\r\n`).join("")], { type: "text/csv" });
    const href = URL.createObjectURL(file);
    createElement("a", { href, download: `${name.toLowerCase().replace(/[^\p{L}\p{N}]+/gu, "-")}.csv` }).click();
    setTimeout(() => URL.revokeObjectURL(href), 10_000);
  };
  return createElement(
    "button",
    { class: "link save", "aria-label": `Save as CSV: ${name}`, "data-key": "save", click },
    "Save as CSV",
  );
}

/**
 * @param {Element} cell
 * @returns {FormattedEstimate}
 */
function parseCell(cell) {
  const valueNodes = [...cell.childNodes].filter((node) => !(node instanceof Element && node.matches("small, .badge")));
  return [
    valueNodes
      .map((node) => node.textContent)
      .join("")
      .trim(),
    cell.querySelector("small")?.textContent ?? "",
  ];
}

/**
 * Returns the column titles and rows of a static table. A row group's title is repeated in each row.
 * @param {HTMLTableElement} table
 * @returns {[string[], (string | FormattedEstimate)[][]]}
 */
export function extractTableContent(table) {
  const expandColumnSpans = (/** @type {HTMLTableRowElement} */ row) =>
    [...row.cells].flatMap((cell) => [cell, ...Array(cell.colSpan - 1).fill(createElement("td"))]);
  const head = expandColumnSpans(table.rows[0]);
  const isKept = (/** @type {unknown} */ _, /** @type {number} */ index) => !head[index].matches(".plot");
  const hasTitles = table.querySelector("tbody th[colspan]") !== null;
  const rows = [...table.tBodies].flatMap((body) => {
    const title = parseCell(body.rows[0].cells[0])[0];
    return [...body.rows]
      .filter((row) => row.cells.length > 1)
      .map((row) => {
        const cells = expandColumnSpans(row)
          .filter(isKept)
          .map((cell, index) => {
            const estimate = parseCell(cell);
            return index && !cell.matches("th, .name, .who")
              ? estimate
              : estimate[0] || (index || hasTitles ? "" : title);
          });
        return hasTitles ? [title, ...cells] : cells;
      });
  });
  const columnTitles = head.filter(isKept).map((cell) => parseCell(cell)[0]);
  return [hasTitles ? ["Class", ...columnTitles] : columnTitles, rows];
}
