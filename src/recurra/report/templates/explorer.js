"use strict";

// Connects the overview, the close-up and the selection to these keys of the view:
// `occurrence` is the selected mark, `channels` the indices of those in the close-up, and `range` its centre and width.
// Without `range`, the close-up shows the recording named `recording`, or else the surroundings of the selected mark.

const INITIAL_CHANNEL_COUNT = 3;
const getMarkCenter = ({ from, to }) => (from + to) / 2;

class Explorer {
  constructor(log) {
    Object.assign(this, { log, detail: getElement("detail"), selection: new SelectionPanel(log) });
    this.initialWindow = this.chooseInitialWindow();
    this.overview = new Overview(log, {
      onRange: (from, to) => this.moveTo((from + to) / 2, to - from),
      onPosition: (position) => this.moveTo(position, Math.min(this.getRangeWidth(), log.length / 8)),
      onMark: (mark) => view.navigate(getMarkLink(mark)),
    });
    this.addRecordingOptions();
    this.addChannelCheckboxes();
  }

  async open() {
    const { log } = this;
    await view.watch(["occurrence", "range", "recording", "channels", "rescale"], () => this.render());
    this.addListeners();
    log.groups.filter((group) => group.marks.length).forEach((group) => linkCard(log, group));
  }

  /** Return [centre, width] at the first pattern's best occurrence, wide enough for a few dozen typical ones. */
  chooseInitialWindow() {
    const { log } = this;
    const first = log.groups.find((group) => group.template && group.marks.length);
    if (!first) return [log.length / 2, log.length];
    const best = first.marks.reduce((bestMark, mark) => (mark.fit > bestMark.fit ? mark : bestMark));
    const lengths = Int32Array.from(log.marks.filter((mark) => mark.group.template), (mark) => mark.to - mark.from).sort();
    const markCount = clamp(this.detail.clientWidth / 60, 4, 20);
    const typicalWidth = (markCount * log.length) / lengths.length;
    return [getMarkCenter(best), Math.max(4 * (best.to - best.from), Math.min(typicalWidth, 2 * markCount * lengths[lengths.length >> 1]))];
  }

  /** Return the [centre, width] that the view asks for. */
  resolveWindow() {
    const { log, selected } = this;
    const bounds = log.recordingRanges.get(log.recordings.indexOf(view.get("recording")));
    return (
      parseNumbers(view.get("range"), 2) ??
      (bounds && [(bounds[0] + bounds[1]) / 2, bounds[1] - bounds[0]]) ??
      (selected && [getMarkCenter(selected), 5 * (selected.to - selected.from)]) ??
      this.initialWindow
    );
  }

  /** Return [from, to] of a window, moved to lie within the log; around the selected mark, within its recording. */
  clampWindow(center, requestedWidth) {
    const { log, selected } = this;
    const width = Math.min(Math.max(requestedWidth, 10 * log.stride), log.length);
    const [start, stop] = log.recordingRanges.get(log.locatePosition(center).recording);
    const isInRecording = selected && selected.from <= center && center <= selected.to && width <= stop - start;
    const from = isInRecording ? clamp(center - width / 2, start, stop - width) : clamp(center - width / 2, 0, log.length - width);
    return [from, from + width];
  }

  getRangeWidth() {
    return this.range[1] - this.range[0];
  }

  /** Set the close-up's window. The selection ends when its mark leaves the window. */
  moveTo(center, width) {
    const [from, to] = this.clampWindow(center, width);
    const isSelectionVisible = this.selected && this.selected.to > from && this.selected.from < to;
    const range = [clamp(center, 0, this.log.length), to - from].map((value) => Number(value.toFixed(1))).join("_");
    view.update(this.detail, { range, recording: "", ...(!isSelectionVisible && { occurrence: "" }) });
  }

  render() {
    const { log, detail } = this;
    const channels = log.channels.filter((_, index) => view.get("channels").split("_").includes(String(index)));
    this.channels = channels.length ? channels : log.channels.slice(0, INITIAL_CHANNEL_COUNT);
    this.checkboxes.forEach((checkbox, index) => (checkbox.checked = this.channels.includes(log.channels[index])));
    this.selected = log.findMark(view.get("occurrence"));
    const [center, width] = this.resolveWindow();
    // The centre is kept where the window meets an end of the log, so that zooming out and in returns to it.
    this.center = center;
    this.range = this.clampWindow(center, width);
    const [first, last] = [this.range[0] + 1, this.range[1] - 1].map((position) => log.locatePosition(position).recording);
    if (this.recordingSelect) this.recordingSelect.value = first === last ? first : "";
    this.overview.drawViewport(...this.range);
    const selectionDrawn = this.selection.show(this.selected, this.channels);
    this.figure = buildDetailFigure(log, this.channels, this.range, this.selected, detail.clientWidth);
    detail.style.height = `${this.figure.layout.height}px`;
    const config = { displayModeBar: false, doubleClick: false, responsive: false };
    return Promise.all([selectionDrawn, drawFigure(detail, this.figure, config)]);
  }

  addListeners() {
    const { detail } = this;
    const move = (shift, zoom) => {
      const width = this.getRangeWidth();
      this.moveTo(shift ? this.range[0] + (0.5 + shift) * width : this.center, zoom * width);
    };
    const showAll = () => this.moveTo(this.center, this.log.length);
    const moves = { earlier: [-0.7, 1], later: [0.7, 1], "zoom-in": [0, 1 / 3], "zoom-out": [0, 3] };
    for (const [id, factors] of Object.entries(moves)) addButtonAction(getElement(id), () => move(...factors));
    addButtonAction(getElement("zoom-all"), showAll);
    makePlotFocusable(detail);
    addZoomKeys(detail, move, showAll);
    observeWidth(detail, () => this.figure.layout.width !== detail.clientWidth && this.render());
    detail.on("plotly_relayout", (change) => {
      const [from, to] = detail.layout.xaxis.range;
      if (Object.keys(change).some((key) => key.startsWith("xaxis.range"))) this.moveTo((from + to) / 2, to - from);
    });
    detail.on("plotly_doubleclick", () => move(0, 3));
    detail.on("plotly_clickannotation", ({ index }) => view.navigate(getMarkLink(this.figure.labelled[index])));
    detail.on("plotly_hover", ({ points }) => this.updateReadout(points[0].x));
    detail.on("plotly_unhover", () => (getElement("readout").textContent = ""));
  }

  updateReadout(position) {
    const { log } = this;
    const values = this.channels.map((channel) => `${channel.name} ${log.formatValue(channel, position)} ${channel.unit}`.trim());
    const labels = log.marks.filter((mark) => mark.from <= position && position < mark.to).map((mark) => mark.group.label);
    const names = log.recordings.length > 1 ? [log.getRecordingName(position)] : [];
    const time = log.formatTimestamp(log.locatePosition(position).timestamp);
    getElement("readout").textContent = [...names, time, ...values, ...labels].join(" · ");
  }

  addRecordingOptions() {
    const { log } = this;
    const select = (this.recordingSelect = getElement("recording"));
    if (!select) return;
    for (const index of log.recordingRanges.keys()) select.append(new Option(log.recordings[index], index));
    select.addEventListener("change", () => view.update(select, { recording: log.recordings[select.value], range: "", occurrence: "" }));
  }

  addChannelCheckboxes() {
    const { channels } = this.log;
    const container = getElement("channels");
    this.checkboxes = channels.length > 1 ? channels.map(() => createElement("input", { type: "checkbox" })) : [];
    container.append(...this.checkboxes.map((checkbox, index) => createElement("label", {}, checkbox, channels[index].name)));
    container.addEventListener("change", (event) => {
      const indices = this.checkboxes.flatMap((checkbox, index) => (checkbox.checked ? [index] : []));
      if (indices.length) view.update(container, { channels: indices.join("_") });
      else event.target.checked = true;
    });
  }
}

startupTasks.push(unpackArrays(parseEmbeddedJson(getElement("explorer"))).then((data) => new Explorer(new Log(data)).open()));
