"use strict";

// Sortable tables: those in the page's markup, and long lists whose rows are created on demand.

const LIST_PAGE_SIZE = 100;
const MAX_TAB_STOPS = 20;
const SECONDS_BY_UNIT = new Map([["ms", 0.001], ["s", 1], ["min", 60], ["h", 3600], ["days", 86400]]);
const collator = new Intl.Collator("en", { numeric: true });
const staticTables = document.querySelectorAll("table:has(thead)");

/** Return the first number in a cell's text, in seconds if it is a duration; null if there is none. */
function parseCellNumber(text) {
  const match = text.replaceAll(",", "").match(/([-+]?\d*\.?\d+(?:e[-+]?\d+)?)\s*([a-z]*)/);
  return match && Number(match[1]) * (SECONDS_BY_UNIT.get(match[2]) ?? 1);
}

/** Sort `rows` by keys that are numbers or texts, with null last. `direction` is 1 or -1. */
function sortRows(rows, getKey, direction) {
  const compareKeys = (a, b) => {
    if (a === null || b === null) return (a === null) - (b === null);
    return direction * (typeof a === "number" ? a - b : collator.compare(a, b));
  };
  return rows.map((row) => [getKey(row), row]).sort(([a], [b]) => compareKeys(a, b)).map(([, row]) => row);
}

/**
 * Turn the headings into buttons that set `key` to the column's number, negated for descending order.
 * `onSort(column, direction)` gets the column's index, or null for the original order.
 */
function addSortButtons(table, key, onSort) {
  const headings = [...table.tHead.rows[0].cells];
  headings.forEach((heading, column) => {
    if (!heading.textContent.trim()) return;
    const onclick = () => view.update(table, { [key]: heading.ariaSort === "ascending" ? -column - 1 : column + 1 });
    heading.replaceChildren(createElement("button", { className: "sort", onclick }, ...heading.childNodes));
  });
  view.watch([key], (value) => {
    const column = Math.abs(value) - 1;
    const order = value > 0 ? "ascending" : "descending";
    headings.forEach((heading, index) => (heading.ariaSort = index === column ? order : null));
    onSort(column in headings ? column : null, Math.sign(value));
  });
}

/** Make the links in `body` one tab stop, within which the arrow keys move. Return a function that resets it. */
function addLinkNavigation(body) {
  const getLinks = () => [...body.querySelectorAll("a:not([hidden])")];
  const setTabStop = (stop) => body.querySelectorAll("a").forEach((link) => (link.tabIndex = link === stop ? 0 : -1));
  const makeMoveAction = (offset) => ({ target }) => {
    const links = getLinks();
    links[clamp(links.indexOf(target) + offset, 0, links.length - 1)].focus();
  };
  const [ArrowUp, ArrowDown, PageUp, PageDown] = [-1, 1, -10, 10].map(makeMoveAction);
  addKeyActions(body, { ArrowUp, ArrowDown, PageUp, PageDown });
  body.addEventListener("focusin", ({ target }) => target.matches("a") && setTabStop(target));
  return () => setTabStop(getLinks()[0]);
}

function makeTableSortable(table, key) {
  const [body] = table.tBodies;
  const rows = [...body.rows];
  if (rows.length < 2) return;
  const resetTabStop = body.querySelectorAll("a[href]").length > MAX_TAB_STOPS ? addLinkNavigation(body) : null;
  addSortButtons(table, key, (column, direction) => {
    const getKey = (row) => {
      const { dataset, textContent } = row.cells[column];
      if (dataset.sortKey) return Number(dataset.sortKey);
      return table.tHead.rows[0].cells[column].matches(".number") ? parseCellNumber(textContent) : textContent.trim();
    };
    body.append(...(column === null ? rows : sortRows(rows, getKey, direction)));
    resetTabStop?.();
  });
}

/** A list in a scrolling box, which grows as it is scrolled. Each row is a link. */
class SelectableList {
  /** Each of `columns` is `{ heading, isNumeric, getKey(row), format(row) }`. `key` names its order in the view. */
  constructor(box, { key, columns, rows, getLink }) {
    Object.assign(this, { box, columns, rows, getLink, body: createElement("tbody") });
    const headings = columns.map(({ heading, isNumeric }) => createElement("th", { className: isNumeric ? "number" : "" }, heading));
    const table = createElement("table", {}, createElement("thead", {}, createElement("tr", {}, ...headings)), this.body);
    box.replaceChildren(table);
    this.resetTabStop = addLinkNavigation(this.body);
    addSortButtons(table, key, (column, direction) => {
      this.order = column === null ? null : [columns[column].getKey, direction];
      this.setRows(this.rows);
    });
    box.addEventListener("scroll", () => box.scrollTop + 2 * box.clientHeight > box.scrollHeight && this.appendPage());
    this.body.addEventListener("click", ({ target }) => {
      if (target.closest("a")) return;
      const link = target.closest("tr").querySelector("a");
      link.focus();
      link.click();
    });
  }

  setRows(rows) {
    this.rows = rows;
    this.sortedRows = this.order ? sortRows(rows, ...this.order) : rows;
    this.body.replaceChildren();
    this.box.scrollTop = 0;
    this.appendPage();
    this.resetTabStop();
  }

  /** Highlight `row`, if the list has it. */
  setCurrentRow(row) {
    this.currentRow = row;
    for (const element of this.body.rows) element.ariaCurrent = this.sortedRows[element.sectionRowIndex] === row || null;
  }

  appendPage() {
    const start = this.body.rows.length;
    for (const row of this.sortedRows.slice(start, start + LIST_PAGE_SIZE)) {
      const cells = this.columns.map(({ isNumeric, format }, column) => {
        const content = column ? format(row) : createElement("a", { href: this.getLink(row), tabIndex: -1 }, format(row));
        return createElement("td", { className: isNumeric ? "number" : "" }, content);
      });
      this.body.append(createElement("tr", { ariaCurrent: row === this.currentRow || null }, ...cells));
    }
  }
}
