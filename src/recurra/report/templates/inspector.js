"use strict";

// A list of intervals, and the selected one over its reference, as inspector.py packed them.
// In the view, `row` is the id of the selected interval, and `recording` restricts the list to one recording.

class Inspector {
  constructor(data) {
    Object.assign(this, data, { panel: getElement("interval"), plot: getElement("interval-plot") });
    this.rows = data.cells.map((cells, index) => ({ cells, index, id: data.ids[index] }));
    const columns = data.columns.map((column, index) => ({
      ...column,
      getKey: ({ cells }) => (column.isNumeric ? parseCellNumber(cells[index]) : cells[index]),
      format: ({ cells }) => cells[index],
    }));
    const getLink = ({ id }) => `#interval&row=${id}`;
    this.list = new SelectableList(getElement("intervals"), { key: "list", columns, rows: this.rows, getLink });
    this.addRecordingFilter();
    for (const [id, offset] of [["previous", -1], ["next", 1]]) {
      addButtonAction(getElement(id), () => view.update(this.panel, { row: this.findNeighbor(offset).id }));
    }
    observeWidth(this.plot, () => this.render());
  }

  open() {
    return view.watch(["row", "list", "recording"], () => this.render());
  }

  addRecordingFilter() {
    const select = getElement("recording");
    const column = this.columns.findIndex(({ heading }) => heading === "Recording");
    if (column < 0) return;
    const names = [...new Set(this.rows.map(({ cells }) => cells[column]))].sort(collator.compare);
    select.append(...names.map((name) => new Option(name, name)));
    select.closest("label").hidden = false;
    select.addEventListener("change", () => view.update(select, { recording: select.value, row: "" }));
    view.watch(["recording"], (name) => {
      select.value = names.includes(name) ? name : "";
      this.list.setRows(this.rows.filter(({ cells }) => !select.value || cells[column] === name));
    });
  }

  /** Return the row at `offset` from the selected one in the list's order, or undefined. */
  findNeighbor(offset) {
    return this.list.sortedRows[this.list.sortedRows.indexOf(this.selected) + offset];
  }

  render() {
    const id = view.get("row");
    const row = (this.selected = id ? this.rows.find((candidate) => String(candidate.id) === id) : this.list.sortedRows[0]);
    this.list.setCurrentRow(row);
    getElement("previous").ariaDisabled = !this.findNeighbor(-1);
    getElement("next").ariaDisabled = !this.findNeighbor(1);
    const facts = row ? this.columns.map(({ heading }, column) => [heading, row.cells[column]]) : [["Interval", "not in this page"]];
    renderFacts(this.panel.querySelector("dl"), facts.filter(([, text]) => text));
    this.plot.hidden = !row;
    if (row) return this.draw(row.index);
  }

  draw(index) {
    const { curves, xTitle, yTitle } = this.references[this.referenceIndices[index]];
    const length = curves.length / 4;
    const [bandX, low, median, high] = [0, 1, 2, 3].map((row) => [...curves.subarray(row * length, (row + 1) * length)]);
    const recorded = decodeCurve(this.differences, index).map((difference, point) => median[point] + difference);
    const { bandColor, bandFill } = this.plot.dataset;
    const buildTraces = (x, transform) => [
      { name: "2.5%", x: bandX, y: low.map(transform), line: { color: bandColor, width: 0 } },
      { name: "97.5%", x: bandX, y: high.map(transform), line: { color: bandColor, width: 0 }, fill: "tonexty", fillcolor: bandFill },
      { name: "median", x: bandX, y: median.map(transform), line: { color: bandColor, width: 1 } },
      { name: "recorded", x, y: recorded.map(transform), line: { color: TEXT_COLOR, width: 2 } },
    ];
    const panels = [
      { title: yTitle, traces: buildTraces(decodeCurve(this.x, index), (value) => value) },
      { title: "minus the median, aligned in time", traces: buildTraces(bandX, (value, point) => value - median[point]) },
    ];
    return drawPanels(this.plot, panels, xTitle);
  }
}

document.addEventListener("drawn", ({ target: plot }) => {
  plot.on("plotly_click", ({ points: [{ customdata }] }) => {
    if (customdata !== undefined) view.navigate(`#interval&row=${customdata}`);
  });
});
startupTasks.push(unpackArrays(parseEmbeddedJson(getElement("inspector-data"))).then((data) => new Inspector(data).open()));
