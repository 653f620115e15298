// Static tables, and sortable, paginated ones.
import { createCsvButton } from "./csv.js";
import { insertWordBreaks, updateElement, createLinkButton, createElement, replaceContent } from "./dom.js";
import { formatCount, parseNumber } from "./numbers.js";
import { setState, getState } from "./state.js";

/** @typedef {import("./data.js").FormattedEstimate} FormattedEstimate */
/** @typedef {import("./dom.js").Child} Child */
/**
 * @template Item
 * @typedef {object} Column
 * @property {string} title
 * @property {(item: Item) => string | FormattedEstimate} cell a name, or a value with its interval
 * @property {(item: Item) => number} [key] the sort key; by default the displayed value
 * @property {(item: Item) => string} [getCellClass] the cell's class
 */

const PAGE_SIZE = 100;
const nameCollator = new Intl.Collator("en", { numeric: true });

/**
 * @param {string | FormattedEstimate} content
 * @param {string} className
 */
function createCell(content, className = "") {
  if (!Array.isArray(content)) return createElement("td", { class: "name" }, ...insertWordBreaks(content));
  return createElement(
    "td",
    { class: className },
    content[0],
    content[1] && " ",
    content[1] && createElement("small", {}, content[1]),
  );
}

/**
 * @param {string} label
 * @param {Child[]} children
 */
export function createScrollableTable(label, ...children) {
  const table = createElement("table", { class: "data stacked" }, ...children);
  return createElement("div", { class: "scroll", role: "group", "aria-label": label, tabindex: 0 }, table);
}

/**
 * @param {string} label
 * @param {string[]} columnTitles
 * @param {(string | FormattedEstimate)[][]} rows
 */
export function createTable(label, columnTitles, rows) {
  const head = columnTitles.map((text, index) =>
    createElement("th", { scope: "col", class: !Array.isArray(rows[0][index]) && "name" }, ...insertWordBreaks(text)),
  );
  const body = rows.map((row) => createElement("tr", {}, ...row.map((content) => createCell(content))));
  return createScrollableTable(
    label,
    createElement("thead", {}, createElement("tr", {}, ...head)),
    createElement("tbody", {}, ...body),
  );
}

/**
 * Returns `items` sorted by `column`, with undefined values last in both directions.
 * @template Item
 * @param {Item[]} items
 * @param {Column<Item>} column
 * @param {number} direction
 */
function sortItems(items, column, direction) {
  const keyed = items.map((item) => {
    const cell = column.key?.(item) ?? column.cell(item);
    return { item, key: Array.isArray(cell) ? parseNumber(cell[0]) : cell };
  });
  keyed.sort(({ key: a }, { key: b }) =>
    typeof a === "string" || typeof b === "string"
      ? direction * nameCollator.compare(String(a), String(b))
      : Number(Number.isNaN(a)) - Number(Number.isNaN(b)) || direction * (a - b),
  );
  return keyed.map(({ item }) => item);
}

/** @param {KeyboardEvent} event */
function handleRowNavigation(event) {
  const row = /** @type {Element} */ (event.target).closest("tr");
  const next = { ArrowUp: row?.previousElementSibling, ArrowDown: row?.nextElementSibling }[event.key];
  next?.querySelector("button")?.focus();
  if (next) event.preventDefault();
}

/**
 * @template Item
 * @typedef {object} TableSpec
 * @property {string} title
 * @property {Item[]} items
 * @property {Column<Item>[]} columns
 * @property {number} sortColumn the default
 * @property {number} [direction] negative to start with the highest
 * @property {(item: Item) => number} scoreMatch against the query; the highest come first
 * @property {(item: Item) => void} [open]
 * @property {(item: Item) => boolean} [isSelected]
 * @property {{ getParent: (item: Item) => Item, isExpanded: (parent: Item) => boolean, toggle: (parent: Item) => void }} [tree]
 */

/**
 * Adds a table to `container`, and returns the function that renders it.
 * Its sort order is the state `key`: a column number from 1, negative for descending.
 * @param {HTMLElement} container
 * @param {string} key
 */
export function createSortableTable(container, key) {
  const [title, head, body, foot] = [
    createElement("h3"),
    createElement("thead"),
    createElement("tbody"),
    createElement("p", { class: "aside" }),
  ];
  const scrollContainer = createScrollableTable("", head, body);
  scrollContainer.classList.add("long");
  body.addEventListener("keydown", handleRowNavigation);
  container.prepend(title);
  container.append(scrollContainer, foot);
  let rowLimit = PAGE_SIZE;
  let listingId = "";

  /**
   * @template Item
   * @param {TableSpec<Item>} spec
   */
  function draw(spec) {
    const { columns, open, isSelected, tree } = spec;
    const requestedOrder = Number(getState(key));
    const order = columns[Math.abs(requestedOrder) - 1]
      ? requestedOrder
      : (spec.direction ?? 1) * (spec.sortColumn + 1);
    const sortByOrder = (/** @type {Item[]} */ unsorted) =>
      sortItems(unsorted, columns[Math.abs(order) - 1], Math.sign(order));
    const leaves = sortByOrder(spec.items);
    if (getState("find")) leaves.sort((a, b) => spec.scoreMatch(b) - spec.scoreMatch(a));
    const parents = new Set(tree ? sortByOrder([...new Set(leaves.map(tree.getParent))]) : []);
    const getVisibleChildren = (/** @type {Item} */ parent) =>
      tree?.isExpanded(parent) ? leaves.filter((leaf) => tree.getParent(leaf) === parent) : [];
    const items = tree ? [...parents].flatMap((parent) => [parent, ...getVisibleChildren(parent)]) : leaves;
    if (listingId !== (listingId = `${order} ${spec.title}`)) [rowLimit, scrollContainer.scrollTop] = [PAGE_SIZE, 0];
    title.textContent = scrollContainer.ariaLabel = spec.title;

    const columnTitles = columns.map(({ title: columnTitle }, index) => {
      const sort = Math.abs(order) === index + 1 && (order > 0 ? "ascending" : "descending");
      const button = createLinkButton(`sort${index}`, columnTitle, () =>
        setState({ [key]: String(order === index + 1 ? -order : index + 1) }),
      );
      return createElement("th", { scope: "col", "aria-sort": sort, class: !index && "name" }, button);
    });
    const visible = items.slice(0, rowLimit);
    const tabStop = Math.max(
      0,
      visible.findIndex((item) => isSelected?.(item)),
    );
    const rows = visible.map((item, index) => {
      const [name, ...cells] = columns.map((column) => column.cell(item));
      const click = parents.has(item) ? tree?.toggle : open;
      const label = click
        ? [createLinkButton(`row${index}`, String(name), () => click(item))]
        : insertWordBreaks(String(name));
      const expanded = parents.has(item) && String(tree?.isExpanded(item));
      if (label[0] instanceof HTMLElement)
        updateElement(label[0], { tabindex: index === tabStop ? 0 : -1, "aria-expanded": expanded });
      const valueCells = cells.map((content, columnIndex) =>
        createCell(content, columns[columnIndex + 1].getCellClass?.(item)),
      );
      const current = {
        "aria-current": !!isSelected?.(item) && "true",
        class: !!tree && (expanded ? "parent" : "child"),
      };
      return createElement(
        "tr",
        current,
        createElement("th", { scope: "row", class: "name" }, ...label),
        ...valueCells,
      );
    });
    const showMore = () => {
      rowLimit *= 4;
      draw(spec);
    };
    const getRows = () => items.map((item) => columns.map((column) => column.cell(item)));
    replaceContent(head, createElement("tr", {}, ...columnTitles));
    replaceContent(body, ...rows);
    replaceContent(
      foot,
      items.length > rowLimit && `The first ${formatCount(rowLimit)} of ${formatCount(items.length)}. `,
      items.length > rowLimit && createLinkButton("more", "Show more", showMore),
      createCsvButton(key, () => [columns.map(({ title: columnTitle }) => columnTitle), getRows()]),
    );
  }
  return draw;
}
