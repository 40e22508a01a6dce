"use strict";

// Connects the card of each pattern, and that of the unmatched stretches, to the log.

/** Make the links, the list and the curves of a group's card select its marks. */
function linkCard(log, group) {
  const card = getElement(group.id);
  const getScore = (mark) => mark.fit ?? mark.to - mark.from;
  const rankedMarks = sortRows(group.marks, getScore, -1);
  for (const [selector, mark] of [[".best", rankedMarks[0]], [".worst", rankedMarks.at(-1)]]) {
    card.querySelectorAll(selector).forEach((link) => Object.assign(link, { href: getMarkLink(mark), hidden: false }));
  }
  const details = card.querySelector("details");
  if (!details) return;
  const count = group.marks.length.toLocaleString("en");
  const isComplete = group.marks.length === group.count;
  details.querySelector("summary").textContent = isComplete ? `List all ${count}` : `List the ${count} in this page`;
  details.hidden = false;
  const renderList = () => {
    const rows = group.template ? group.marks : rankedMarks;
    const options = { key: `list${group.number}`, columns: buildMarkColumns(log, group), rows, getLink: getMarkLink };
    const list = new SelectableList(details.querySelector(".list"), options);
    view.watch(["occurrence"], (key) => list.setCurrentRow(log.findMark(key)));
  };
  if (details.open) renderList();
  else details.addEventListener("toggle", renderList, { once: true });
  card.addEventListener("curveclick", ({ detail: index }) => {
    const mark = group.marks.find((candidate) => candidate.index === index);
    if (mark) view.navigate(getMarkLink(mark));
  });
}

/** Handle clicks on a card's curves, and its checkbox that switches between recorded and rescaled values. */
function addShapeListeners({ target: plot }) {
  const card = plot.closest(".pattern");
  const curves = plot.data.flatMap((trace, index) => (trace.meta ? [{ ...trace, index }] : []));
  if (!curves.length) return;
  plot.on("plotly_click", ({ points: [point] }) => {
    if (point.data.meta) card.dispatchEvent(new CustomEvent("curveclick", { detail: point.data.meta[0] }));
  });
  const checkbox = card.querySelector(".scale");
  const toOtherScale = ({ y, meta: [, gain, shift] }) => y.map((value) => gain * value + shift);
  let isDrawnChecked = checkbox.defaultChecked;
  bindCheckbox(checkbox, `rescale-${card.id}`, (isChecked) => {
    if (isChecked === isDrawnChecked) return;
    isDrawnChecked = isChecked;
    const y = curves.map((curve) => (isChecked === checkbox.defaultChecked ? curve.y : toOtherScale(curve)));
    Plotly.restyle(plot, { y }, curves.map((curve) => curve.index));
  });
}

document.querySelectorAll(".shape").forEach((shape) => shape.addEventListener("drawn", addShapeListeners));
