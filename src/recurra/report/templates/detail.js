"use strict";

// The detail view: any range of the log, redrawn at the resolution of the screen.

const MAX_LABELS = 45;
/** In pixels. Among more than `MAX_LABELS` marks, only the wider ones get a label. */
const MIN_LABELLED_WIDTH = 40;

function buildDetailFigure(log, channels, [from, to], selected, figureWidth) {
  const margin = figureWidth < 640 ? { l: 48, r: 4 } : { l: 86, r: 12 };
  const width = Math.max(100, figureWidth - margin.l - margin.r);
  const samplesPerPixel = (to - from) / width;
  const marks = log.marks.filter((mark) => mark.to > from && mark.from < to && (mark.group.isHighlighted || mark === selected));
  const breaks = log.findSegmentStarts(from, to);
  const ticks = log.computeTicks(from, to, Math.max(4, Math.floor(width / 110)));
  const labelsAll = marks.length <= Math.min(MAX_LABELS, width / 20);
  const labelled = marks.filter((mark) => labelsAll || mark === selected || mark.to - mark.from > MIN_LABELLED_WIDTH * samplesPerPixel);
  const layout = {
    height: Math.max(250, 60 + 120 * channels.length),
    width: figureWidth,
    margin: { ...margin, t: 24, b: 42 },
    showlegend: false,
    hovermode: "x",
    xaxis: {
      range: [from, to],
      anchor: `y${channels.length > 1 ? channels.length : ""}`,
      tickvals: ticks.map(([position]) => position),
      ticktext: ticks.map(([, text]) => escapeLabel(text)),
      ticks: "outside",
      ticklen: 3,
      tickangle: 0,
      showgrid: false,
      automargin: false,
      showspikes: true,
      spikemode: "across",
      spikethickness: 1,
      spikedash: "dot",
      spikecolor: "#8c97a6",
    },
    shapes: [...labelled.map((mark) => buildBand(mark, mark === selected)), ...buildDividers(log, breaks)],
    annotations: [...buildTags(labelled, from, to, samplesPerPixel), ...buildRecordingLabels(log, breaks, from, to, samplesPerPixel)],
  };
  const data = channels.flatMap((channel, row) => {
    const [axis, rowFraction] = [row ? row + 1 : "", 1 / channels.length];
    const channelMarks = marks.filter(({ group }) => group.channels?.includes(channel.name) ?? true);
    const signalLine = buildSignalLine(log, channel, breaks, from, to, samplesPerPixel);
    const lines = buildMarkLines(log, channel, channelMarks, selected, from, to, samplesPerPixel);
    const placement = { x: 0, y: 1 - row * rowFraction, xref: "paper", yref: "paper", xanchor: "left", yanchor: "top" };
    layout.annotations.push({ ...placement, text: channel.title, xshift: 6, showarrow: false, bgcolor: "rgba(255,255,255,0.75)" });
    layout[`yaxis${axis}`] = {
      domain: [1 - (row + 1) * rowFraction + (row + 1 < channels.length ? 0.1 * rowFraction : 0), 1 - row * rowFraction],
      range: computeValueRange(signalLine, lines),
      fixedrange: true,
      automargin: false,
    };
    return [signalLine, ...lines].map((line) => ({ ...line, mode: "lines", yaxis: `y${axis}` }));
  });
  return { data, layout, labelled };
}

/** The y range, padded for the title. It excludes a spike that would flatten every occurrence. */
function computeValueRange(signalLine, lines) {
  const sortValues = (values) => Float64Array.from(values.filter((value) => value !== null)).sort();
  const [all, marked] = [sortValues(signalLine.y), sortValues(lines.flatMap((line) => line.y))];
  let [low, high] = [all[0], all.at(-1)];
  if (marked.length) {
    const tail = Math.floor(all.length / 100);
    const typicalRange = [Math.min(marked[0], all[tail]), Math.max(marked.at(-1), all.at(-1 - tail))];
    if (high - low > 20 * (typicalRange[1] - typicalRange[0])) [low, high] = typicalRange;
  }
  const span = high - low || Math.abs(high) || 1;
  return [low - 0.05 * span, high + 0.2 * span];
}

function buildSignalLine(log, channel, breaks, from, to, samplesPerPixel) {
  const line = { x: [], y: [], line: { color: "#98a2b0", width: 1.1 }, hoverinfo: "none" };
  const edges = [from, ...(breaks.length < 300 ? breaks : []), to + 2];
  for (let i = 1; i < edges.length; i++) log.appendSamples(line, channel, edges[i - 1], edges[i] - 1, samplesPerPixel);
  return line;
}

/** A line for each colour, the selected mark's on top. Of the marks within a pixel, one is drawn. */
function buildMarkLines(log, channel, marks, selected, from, to, samplesPerPixel) {
  const lines = new Map();
  const width = marks.length > MAX_LABELS ? 1.1 : 2;
  let drawnUntil = -Infinity;
  for (const mark of marks) {
    if (mark.to - mark.from < 2 * samplesPerPixel && mark.to < drawnUntil + samplesPerPixel) continue;
    const color = mark.group.color;
    if (!lines.has(color)) lines.set(color, { x: [], y: [], line: { color, width }, hoverinfo: "skip" });
    log.appendSamples(lines.get(color), channel, Math.max(mark.from, from), Math.min(mark.to, to + 1), samplesPerPixel);
    drawnUntil = Math.max(drawnUntil, mark.to);
  }
  const getZOrder = ({ line }) => Number(line.color === selected?.group.color);
  return [...lines.values()].sort((a, b) => getZOrder(a) - getZOrder(b));
}

const buildVerticalExtent = (x0, x1) => ({ x0, x1, y0: 0, y1: 1, yref: "paper", layer: "below" });

function buildBand({ from, to, group }, selected) {
  const fillcolor = group.color.replace(/,1\)$/, selected ? ",0.16)" : ",0.06)");
  return { ...buildVerticalExtent(from, to - 1), type: "rect", fillcolor, line: { width: selected ? 1 : 0, color: group.color } };
}

/** A solid line between recordings, and a dotted one at a gap. */
function buildDividers(log, breaks) {
  return (breaks.length <= MAX_LABELS ? breaks : []).map((start) => {
    const dash = log.locatePosition(start).recording === log.locatePosition(start - 2).recording ? "dot" : "solid";
    return { ...buildVerticalExtent(start - 1, start - 1), type: "line", line: { width: 1, color: "#5f6b7a", dash } };
  });
}

/** Each mark's number, above its centre, or shifted where two would overlap. */
function buildTags(marks, from, to, samplesPerPixel) {
  const annotations = marks.map(({ from: first, to: last, group }) => ({
    text: `<b>${group.tag}</b>`,
    x: (Math.max(first, from) + Math.min(last, to)) / 2,
    y: 1,
    yref: "paper",
    yanchor: "bottom",
    width: Math.max(12, 8 * group.tag.length),
    showarrow: false,
    bgcolor: group.color,
    font: { color: "white", size: 11 },
    captureevents: true,
  }));
  let nextFreeX = -Infinity;
  for (const tag of [...annotations].sort((a, b) => a.x - b.x)) {
    const halfWidth = (tag.width / 2 + 2.5) * samplesPerPixel;
    tag.x = Math.min(Math.max(tag.x, nextFreeX + halfWidth), to);
    nextFreeX = tag.x + halfWidth;
  }
  return annotations;
}

/** Under the axis, the name and the date of each recording that is wide enough for them. */
function buildRecordingLabels(log, breaks, from, to, samplesPerPixel) {
  const changes = breaks.filter((start) => log.locatePosition(start).recording !== log.locatePosition(start - 2).recording);
  const edges = [from, ...changes, to];
  return edges.slice(1).flatMap((end, i) => {
    const maxCharacters = Math.floor((end - edges[i]) / samplesPerPixel / 6.5);
    const isWithinOneDay = (end - edges[i]) * log.step < 86400;
    const date = log.clock === "dates" && isWithinOneDay ? formatIsoTime(log.locatePosition(edges[i]).timestamp).slice(0, 10) : "";
    const name = log.recordings.length > 1 ? log.getRecordingName(edges[i]) : "";
    const text = escapeLabel(truncateText([name, name.includes(date) ? "" : date].filter(Boolean).join(" · "), maxCharacters));
    const placement = { x: (edges[i] + end) / 2, y: 0, yref: "paper", yanchor: "top", yshift: -22 };
    return maxCharacters < 10 || !text ? [] : [{ ...placement, text, showarrow: false, font: { size: 11 } }];
  });
}
