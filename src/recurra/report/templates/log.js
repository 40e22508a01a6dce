"use strict";

// The log and its marks (occurrences, and unmatched stretches), as packing.py packed them.
// A position is a sample of the grid on which all recordings lie end to end.

const DURATION_UNITS = [
  { name: "days", symbol: "days", size: 86400, minMultiple: 4 },
  { name: "hours", symbol: "h", size: 3600, minMultiple: 1.5 },
  { name: "minutes", symbol: "min", size: 60, minMultiple: 2 },
  { name: "seconds", symbol: "s", size: 1, minMultiple: 1 },
  { name: "milliseconds", symbol: "ms", size: 0.001, minMultiple: 0 },
];

/** Count the items of `sorted` that are at most `value`. */
function bisectRight(sorted, value) {
  let [low, high] = [0, sorted.length];
  while (low < high) {
    const middle = (low + high) >> 1;
    if (sorted[middle] <= value) low = middle + 1;
    else high = middle;
  }
  return low;
}

const formatNumber = (value, digits = 3) => value.toLocaleString("en", { maximumSignificantDigits: digits });

class Log {
  constructor({ log, groups, marks }) {
    Object.assign(this, log);
    this.groups = groups.map((group) => ({ ...group, marks: [] }));
    this.knotScale = marks.knotScale;
    const knotCount = marks.knots.length / marks.from.length;
    this.marks = Array.from(marks.from, (from, i) => {
      const group = this.groups[marks.group[i]];
      const mark = { group, from, to: marks.to[i], indexInGroup: group.marks.length, index: marks.index[i] };
      Object.assign(mark, { start: marks.start[i], stop: marks.stop[i], timestamp: marks.timestamp[i] });
      mark.key = `${group.number}.${mark.indexInGroup + 1}`;
      mark.fit = group.template ? marks.fit[i] : null;
      mark.knots = marks.knots.subarray(i * knotCount, (i + 1) * knotCount);
      group.marks.push(mark);
      return mark;
    });
    this.recordingRanges = this.computeRecordingRanges();
  }

  /** Return a map from the index of each recording that has samples to its [from, to]. */
  computeRecordingRanges() {
    const { position, recording } = this.anchors;
    const firstAnchors = [...recording.keys()].filter((anchor) => recording[anchor] !== recording[anchor - 1]);
    const getStop = (index) => (index + 1 < firstAnchors.length ? position[firstAnchors[index + 1]] - 1 : this.length);
    return new Map(firstAnchors.map((anchor, index) => [recording[anchor], [position[anchor], getStop(index)]]));
  }

  /** Return the mark with `key`, such as "2.3" for the third of pattern 2, or undefined. */
  findMark(key) {
    const [groupNumber, markNumber] = key.split(".");
    return this.groups.find((group) => String(group.number) === groupNumber)?.marks[markNumber - 1];
  }

  /** Return the position within `mark` of a `fraction` of its template. */
  warpFraction({ from, to, knots }, fraction) {
    const knot = fraction * (knots.length - 1);
    const left = Math.min(Math.floor(knot), knots.length - 2);
    const elapsed = (knots[left] + (knot - left) * (knots[left + 1] - knots[left])) / this.knotScale;
    return clamp(from + elapsed * (to - from) - 0.5, from, to - 1);
  }

  /** A channel's values, one for every `stride` samples. */
  getValues(channel) {
    if (!channel.values) {
      const values = (channel.values = new Float64Array(channel.deltas.length));
      for (let block = 0, i = 0, code = 0; block < channel.lows.length; block++) {
        const [low, step] = [channel.lows[block], 2 ** channel.exponents[block]];
        for (const stop = i + this.block; i < stop; i++) {
          code = (code + channel.deltas[i]) & 255;
          values[i] = low + code * step;
        }
      }
    }
    return channel.values;
  }

  /** Append to `line` the samples in [from, to), keeping each pixel's extremes, and then a null as a break. */
  appendSamples(line, channel, from, to, samplesPerPixel) {
    const values = this.getValues(channel);
    const bucket = Math.max(1, Math.floor(samplesPerPixel / this.stride));
    const stop = Math.ceil(Math.min(to, this.length) / this.stride);
    for (let first = Math.floor(Math.max(from, 0) / this.stride); first < stop; first += bucket) {
      let [minIndex, maxIndex] = [first, first];
      for (let i = first + 1; i < Math.min(first + bucket, stop); i++) {
        if (values[i] < values[minIndex]) minIndex = i;
        if (values[i] > values[maxIndex]) maxIndex = i;
      }
      for (const i of minIndex === maxIndex ? [minIndex] : [Math.min(minIndex, maxIndex), Math.max(minIndex, maxIndex)]) {
        line.x.push(i * this.stride);
        line.y.push(values[i]);
      }
    }
    line.x.push(null);
    line.y.push(null);
    return line;
  }

  /** The recording at a position, and its timestamp there: seconds, or rows. */
  locatePosition(position) {
    const anchor = Math.max(0, bisectRight(this.anchors.position, position) - 1);
    return {
      recording: this.anchors.recording[anchor],
      timestamp: this.anchors.timestamp[anchor] + (position - this.anchors.position[anchor]) * this.step,
    };
  }

  getRecordingName(position) {
    return this.recordings[this.locatePosition(position).recording];
  }

  /** The starts of gap-free segments that lie strictly within a range. */
  findSegmentStarts(from, to) {
    return [...this.starts.subarray(bisectRight(this.starts, Math.max(from, 0)), bisectRight(this.starts, to - 1))];
  }

  formatTimestamp(timestamp) {
    if (this.clock === "rows") return `row ${Math.round(timestamp).toLocaleString("en")}`;
    if (this.clock === "seconds") return `${formatNumber(timestamp, 12).replace(/(\.\d{3})\d+/, "$1")} s`;
    return formatIsoTime(timestamp).slice(0, this.step < 0.05 ? 23 : 19);
  }

  /** Format a channel's value, which is only known to within the step of its block. */
  formatValue(channel, position) {
    const index = Math.floor(position / this.stride);
    const step = 2 ** channel.exponents[Math.floor(index / this.block)];
    const maximumFractionDigits = clamp(Math.floor(-Math.log10(step)), 0, 12);
    return this.getValues(channel)[index].toLocaleString("en", { maximumFractionDigits });
  }

  /** Return the unit for a duration of `samples`. Its `size` is in seconds, or rows. */
  chooseDurationUnit(samples) {
    if (this.clock === "rows") return { name: "rows", symbol: "rows", size: 1 };
    return DURATION_UNITS.find(({ size, minMultiple }) => samples * this.step >= size * minMultiple);
  }

  /** Format a duration with the decimals that resolve one sample, up to two. */
  formatDuration(samples) {
    const { symbol, size } = this.chooseDurationUnit(samples);
    const decimals = clamp(Math.ceil(-Math.log10(this.step / size) - 0.01), 0, 2);
    const digits = { minimumFractionDigits: decimals, maximumFractionDigits: decimals };
    return `${((samples * this.step) / size).toLocaleString("en", digits)} ${symbol}`;
  }

  /** About `count` ticks for a range, as [position, text]: round times, or dates or names across many recordings. */
  computeTicks(from, to, count, maxBoundaries = count / 2) {
    const spacing = (to - from) / count;
    if (this.locatePosition(to - 1).recording - this.locatePosition(from).recording > maxBoundaries) {
      const evenTicks = Array.from({ length: count }, (_, i) => {
        const position = from + (i + 0.5) * spacing;
        const name = this.clock === "dates" ? formatIsoTime(this.locatePosition(position).timestamp) : this.getRecordingName(position);
        return [position, this.clock === "dates" ? name.slice(0, 10) : truncateText(name, 16)];
      });
      return evenTicks.filter(([, text], i) => text !== evenTicks[i - 1]?.[1]);
    }
    const interval = this.chooseTickInterval(spacing * this.step);
    const { position: anchors, timestamp } = this.anchors;
    const ticks = [];
    for (let i = Math.max(0, bisectRight(anchors, from) - 1); i < anchors.length && anchors[i] < to; i++) {
      const first = timestamp[i] + Math.max(0, from - anchors[i]) * this.step;
      for (let multiple = Math.ceil(first / interval); ; multiple++) {
        const position = anchors[i] + (multiple * interval - timestamp[i]) / this.step;
        if (!(position < Math.min(to, anchors[i + 1] ?? to)) || ticks.length > 4 * count) break;
        if (ticks.length && position - ticks.at(-1)[0] < 0.7 * spacing) continue;
        ticks.push([position, this.formatTick(multiple * interval, interval)]);
      }
    }
    return ticks;
  }

  chooseTickInterval(minInterval) {
    if (this.clock === "dates" && minInterval > 1 && minInterval <= 86400) {
      const round = [2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 10800, 21600, 43200, 86400];
      return round.find((interval) => interval >= minInterval);
    }
    const unit = this.clock === "dates" && minInterval > 86400 ? 86400 : 1;
    if (this.clock === "rows" && minInterval < 1) return 1;
    const power = unit * 10 ** Math.floor(Math.log10(minInterval / unit));
    return power * [1, 2, 5, 10].find((factor) => factor * power >= minInterval * 0.999);
  }

  formatTick(timestamp, interval) {
    if (this.clock !== "dates") return formatNumber(timestamp, 13) + (this.clock === "seconds" ? " s" : "");
    const [start, stop] = interval >= 86400 ? [0, 10] : interval >= 7200 ? [5, 16] : [11, interval >= 60 ? 16 : 19];
    return formatIsoTime(timestamp).slice(start, interval < 1 ? 23 : stop);
  }
}

const formatIsoTime = (seconds) => new Date(Math.round(seconds * 1000)).toISOString().replace("T", " ");
