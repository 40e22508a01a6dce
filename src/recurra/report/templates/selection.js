"use strict";

// The selected mark alone: its values as recorded, under the template that is warped to its time.

const MAX_SELECTION_CHANNELS = 4;

/** Return the link that selects `mark`, and resets the close-up to its surroundings. */
const getMarkLink = (mark) => `#selection&occurrence=${mark.key}&range=&recording=`;

/** Return the columns that describe a group's marks, as `SelectableList` takes them. */
function buildMarkColumns(log, group) {
  const getName = (mark) => log.getRecordingName((mark.from + mark.to) / 2);
  const getLength = (mark) => mark.to - mark.from;
  const buildColumn = (heading, isNumeric, getKey, format) => ({ heading, isNumeric, getKey, format });
  return [
    log.recordings.length > 1 && buildColumn("Recording", false, getName, getName),
    log.clock !== "rows" && buildColumn("Time", false, (mark) => mark.timestamp, (mark) => log.formatTimestamp(mark.timestamp)),
    buildColumn("Rows", true, (mark) => mark.start, (mark) => `${mark.start}–${mark.stop}`),
    buildColumn("Duration", true, getLength, (mark) => log.formatDuration(getLength(mark))),
    group.template && buildColumn("Fit", true, (mark) => mark.fit, (mark) => mark.fit.toFixed(group.fitDecimals)),
  ].filter(Boolean);
}

class SelectionPanel {
  constructor(log) {
    Object.assign(this, { log, element: getElement("selection"), plot: getElement("occurrence"), checkbox: getElement("rescale") });
    for (const [id, offset] of [["previous", -1], ["next", 1]]) {
      addButtonAction(getElement(id), () => {
        const { key } = this.mark.group.marks[this.mark.indexInGroup + offset];
        view.update(this.element, { occurrence: key, range: "", recording: "" });
      });
    }
    this.checkbox.addEventListener("change", () => view.update(this.element, { rescale: Number(this.checkbox.checked) }));
    observeWidth(this.plot, () => this.mark && this.draw());
  }

  /** Show `mark`, or hide the panel if it is undefined. A mark without a template is drawn in `channels`. */
  show(mark, channels) {
    Object.assign(this, { mark, channels });
    this.element.hidden = !mark;
    if (!mark) return;
    const { group, indexInGroup } = mark;
    const link = this.element.querySelector("h2 a");
    Object.assign(link, { href: `#${group.id}`, textContent: group.label[0].toUpperCase() + group.label.slice(1) });
    link.style.color = group.color;
    getElement("position").textContent = `${(indexInGroup + 1).toLocaleString("en")} of ${group.marks.length.toLocaleString("en")}`;
    renderFacts(this.element.querySelector("dl"), buildMarkColumns(this.log, group).map(({ heading, format }) => [heading, format(mark)]));
    getElement("previous").ariaDisabled = indexInGroup === 0;
    getElement("next").ariaDisabled = indexInGroup === group.marks.length - 1;
    this.element.querySelector(".caption").hidden = !group.template;
    return this.draw();
  }

  draw() {
    const { log, mark } = this;
    const { group, from, to } = mark;
    const { name: unit, size } = log.chooseDurationUnit(to - from);
    const toAxis = (position) => ((position - from) * log.step) / size;
    const ownChannels = (group.channels ?? []).slice(0, MAX_SELECTION_CHANNELS).flatMap((name) => log.channels.filter((channel) => channel.name === name));
    const channels = ownChannels.length ? ownChannels : this.channels.slice(0, MAX_SELECTION_CHANNELS);
    const templates = ownChannels.map((channel) => warpTemplate(log, mark, channel));
    const setting = view.get("rescale");
    this.checkbox.checked = setting ? setting === "1" : Boolean(group.normalize) && templates.some(({ hidesShape }) => hidesShape);
    const panels = channels.map((channel, index) => {
      const { x, y } = log.appendSamples({ x: [], y: [] }, channel, from, to, (to - from) / this.plot.clientWidth);
      const traces = [{ name: "recorded", x: x.slice(0, -1).map(toAxis), y: y.slice(0, -1), line: { color: group.color, width: 2.4 } }];
      if (templates[index]) {
        const { positions, values, rescaledValues } = templates[index];
        const line = { color: TEXT_COLOR, width: 1.3 };
        traces.push({ name: "template", x: positions.map(toAxis), y: this.checkbox.checked ? rescaledValues : values, line });
      }
      return { title: channel.title, traces };
    });
    const phases = (group.phases ?? []).map((bounds, index) => ({
      ...buildVerticalExtent(...bounds.map((fraction) => toAxis(log.warpFraction(mark, fraction)))),
      type: "rect",
      line: { width: 0 },
      fillcolor: `rgba(95,107,122,${index % 2 ? 0.05 : 0.12})`,
      label: { text: `<b>${index + 1}</b>`, textposition: "bottom center", font: { color: TEXT_COLOR } },
    }));
    return drawPanels(this.plot, panels, unit, phases);
  }
}

/** Return the positions of the template's points within `mark`, their values, and those at its level and amplitude. */
function warpTemplate(log, mark, channel) {
  const values = decodeCurve(mark.group.template, mark.group.channels.indexOf(channel.name));
  const positions = values.map((_, index) => log.warpFraction(mark, (index + 0.5) / values.length));
  const recorded = positions.map((position) => log.getValues(channel)[Math.round(position / log.stride)]);
  const [[templateMean, templateDeviation], [mean, deviation]] = [values, recorded].map(computeMoments);
  const rescaledValues = values.map((value) => mean + ((value - templateMean) * deviation) / (templateDeviation || 1));
  const [jointRange, ...ranges] = [[...values, ...recorded], values, recorded].map((curve) => Math.max(...curve) - Math.min(...curve));
  return { positions, values, rescaledValues, hidesShape: jointRange > 3 * Math.min(...ranges) };
}

/** Return the mean and the standard deviation of `values`. */
function computeMoments(values) {
  const computeMean = (items) => items.reduce((sum, item) => sum + item) / items.length;
  const mean = computeMean(values);
  return [mean, Math.sqrt(computeMean(values.map((value) => (value - mean) ** 2)))];
}
