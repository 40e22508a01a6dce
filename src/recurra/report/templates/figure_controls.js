"use strict";

// Makes the zoom, the legend and the slider of a Plotly figure take the keyboard, and keeps them in the view.

function makePlotFocusable(plot) {
  Object.assign(plot, { tabIndex: 0, role: "group", ariaLabel: "Plot: ← → move, + − zoom, 0 resets" });
}

/** Bind the keys that the label names. `move(shift, zoom)` takes both as multiples of the current width. */
function addZoomKeys(plot, move, reset) {
  const zoomIn = () => move(0, 1 / 3);
  const pan = { ArrowLeft: () => move(-0.7, 1), ArrowRight: () => move(0.7, 1) };
  addKeyActions(plot, { ...pan, "+": zoomIn, "=": zoomIn, "-": () => move(0, 3), 0: reset });
}

function bindFigureControls(plot, number) {
  bindZoom(plot, `zoom${number}`);
  if (plot.querySelector(".legend")) bindLegend(plot, `hide${number}`);
  if (plot.layout.sliders) bindSlider(plot, `step${number}`);
}

/** The value of `key` is the range of every axis. Ranges are linear, also those of dates and categories. */
function bindZoom(plot, key) {
  const names = Object.keys(plot._fullLayout).filter((name) => /^[xy]axis\d*$/.test(name));
  const getRanges = () => names.map((name) => plot._fullLayout[name]).map((axis) => axis.range.map((end) => axis.r2l(end)));
  const saveRanges = (ranges) => view.update(plot, { [key]: ranges.flat().map((end) => Number(end.toPrecision(13))).join("_") });
  const reset = () => view.update(plot, { [key]: "" });
  const initialLayout = structuredClone(plot.layout);
  plot.on("plotly_relayout", (change) => {
    const changedKeys = Object.keys(change).join(" ");
    if (changedKeys.includes(".range[")) saveRanges(getRanges());
    else if (/axis\d*\.(auto)?range/.test(changedKeys)) reset();
  });
  const move = (shift, zoom) => {
    const moveRange = ([low, high]) => [-0.5, 0.5].map((side) => low + (high - low) * (0.5 + shift + side * zoom));
    saveRanges(getRanges().map((range, index) => (names[index].startsWith("x") ? moveRange(range) : range)));
  };
  addZoomKeys(plot, move, reset);
  let isZoomed = false;
  view.watch([key], (value) => {
    const ends = parseNumbers(value, 2 * names.length);
    if (!ends && !isZoomed) return;
    isZoomed = Boolean(ends);
    const changes = names.flatMap((name, index) => {
      const range = ends?.slice(2 * index, 2 * index + 2).map((end) => plot._fullLayout[name].l2r(end));
      return Object.entries({
        [`${name}.range`]: range ?? [...initialLayout[name].range],
        [`${name}.autorange`]: !range && Boolean(initialLayout[name].autorange),
      });
    });
    Plotly.update(plot, {}, Object.fromEntries(changes)); // Unlike `relayout`, it does not call the listener above.
  });
}

/** The value of `key` lists the hidden entries of the legend. */
function bindLegend(plot, key) {
  const getGroup = (trace) => trace.legendgroup ?? trace.name;
  const groups = [...new Set(plot.data.filter((trace) => trace.showlegend !== false).map(getGroup))];
  const getHiddenIndices = () => view.get(key).split("_").map(Number.parseFloat).filter((index) => index in groups);
  const toggleEntry = (index) => {
    const hidden = new Set(getHiddenIndices());
    if (!hidden.delete(index)) hidden.add(index);
    view.update(plot, { [key]: [...hidden].join("_") });
    return false; // Suppresses Plotly's own toggle.
  };
  plot.on("plotly_legendclick", ({ curveNumber }) => toggleEntry(groups.indexOf(getGroup(plot.data[curveNumber]))));
  plot.on("plotly_legenddoubleclick", () => false);
  const entries = plot.querySelectorAll(".legend .traces");
  entries.forEach((entry, index) => {
    Object.assign(entry, { tabIndex: 0, role: "checkbox" });
    addKeyActions(entry, { " ": () => toggleEntry(index), Enter: () => toggleEntry(index) });
  });
  view.watch([key], () => {
    const hidden = getHiddenIndices();
    entries.forEach((entry, index) => (entry.ariaChecked = String(!hidden.includes(index))));
    const isHidden = (trace) => hidden.includes(groups.indexOf(getGroup(trace)));
    Plotly.restyle(plot, { visible: plot.data.map((trace) => (isHidden(trace) ? "legendonly" : true)) });
  });
}

/** The value of `key` is the index of the slider's step. */
function bindSlider(plot, key) {
  const [{ steps }] = plot.layout.sliders;
  const element = plot.querySelector(".slider-container");
  const getIndex = () => clamp(Number.parseInt(view.get(key)) || 0, 0, steps.length - 1);
  const selectStep = (index) => view.update(plot, { [key]: clamp(index, 0, steps.length - 1) || "" });
  Object.assign(element, { tabIndex: 0, role: "slider", ariaLabel: "Step", ariaValueMax: steps.length - 1 });
  addKeyActions(element, { ArrowLeft: () => selectStep(getIndex() - 1), ArrowRight: () => selectStep(getIndex() + 1) });
  plot.on("plotly_sliderend", ({ slider }) => selectStep(slider.active));
  view.watch([key], async () => {
    const index = getIndex();
    Object.assign(element, { ariaValueNow: index, ariaValueText: steps[index].label });
    if (index === (plot.layout.sliders[0].active ?? 0)) return;
    await Plotly[steps[index].method](plot, ...steps[index].args);
    await Plotly.update(plot, {}, { "sliders[0].active": index });
  });
}
