"use strict";

// The whole log on a canvas: a lane of marks for each pattern, above the downsampled first channel.

const LANE_HEIGHT = 14;
const MAX_LANES = 12;
const SIGNAL_HEIGHT = 44;
const AXIS_HEIGHT = 18;

class Overview {
  /** `onRange(from, to)`, `onPosition(position)` and `onMark(mark)` are called with the user's selection. */
  constructor(log, handlers) {
    Object.assign(this, handlers, { log, canvas: document.querySelector("#overview canvas") });
    this.lanes = this.buildLanes();
    this.height = this.lanes.length * LANE_HEIGHT + SIGNAL_HEIGHT + AXIS_HEIGHT;
    this.canvas.style.height = `${this.height}px`;
    this.canvas.addEventListener("pointerdown", (event) => this.trackPointer(event));
    this.drawBackground();
    new ResizeObserver(() => this.width !== this.canvas.clientWidth && this.drawBackground()).observe(this.canvas);
  }

  buildLanes() {
    const present = this.log.groups.filter((group) => group.marks.length);
    const patterns = present.filter((group) => group.template);
    const lanes = patterns.slice(0, MAX_LANES).map((group) => [group]);
    if (patterns.length > MAX_LANES) lanes.push(patterns.slice(MAX_LANES));
    if (present.length > patterns.length) lanes.push(present.slice(-1));
    // The table of patterns has the same links, so these are no tab stops.
    const labels = lanes.map(([group, ...others]) => {
      const text = others.length ? `${others.length + 1} more` : (group.name ?? group.label);
      const link = createElement("a", { href: `#${group.id}`, title: others.length ? "" : group.label, tabIndex: -1 }, text);
      Object.assign(link.style, { lineHeight: `${LANE_HEIGHT}px`, color: others.length ? "" : group.color });
      return link;
    });
    const signal = createElement("span", { title: this.log.channels[0].name }, this.log.channels[0].name);
    signal.style.lineHeight = `${SIGNAL_HEIGHT}px`;
    getElement("lanes").append(...labels, signal);
    return lanes.map((groups) => groups.flatMap((group) => group.marks));
  }

  /** Draw the static content and cache it, so that moving the viewport costs one copy. */
  drawBackground() {
    const { log, canvas } = this;
    const width = (this.width = canvas.clientWidth);
    const scale = (this.scale = width / log.length);
    if (!width) return;
    Object.assign(canvas, { width: width * devicePixelRatio, height: this.height * devicePixelRatio });
    const context = (this.context = canvas.getContext("2d"));
    context.scale(devicePixelRatio, devicePixelRatio);
    this.lanes.forEach((marks, lane) => {
      context.fillStyle = "#f4f6f9";
      context.fillRect(0, lane * LANE_HEIGHT + 1, width, LANE_HEIGHT - 2);
      for (const { from, to, group } of marks) {
        context.fillStyle = group.color;
        context.fillRect(from * scale, lane * LANE_HEIGHT + 1, Math.max(1.2, (to - from) * scale), LANE_HEIGHT - 2);
      }
    });

    const { x, y } = log.appendSamples({ x: [], y: [] }, log.channels[0], 0, log.length, 1 / scale);
    const [low, high] = [Math.min(...y.slice(0, -1)), Math.max(...y.slice(0, -1))];
    const baseline = this.height - AXIS_HEIGHT;
    for (let i = 0; i < x.length - 1; i++) {
      context.lineTo(x[i] * scale, baseline - 2 - ((y[i] - low) / (high - low || 1)) * (SIGNAL_HEIGHT - 6));
    }
    Object.assign(context, { strokeStyle: "#8c97a6", lineWidth: 0.7, lineJoin: "bevel" });
    context.stroke();

    const { family, color } = THEME.layout.font;
    Object.assign(context, { font: `11px ${family}`, fillStyle: color, textAlign: "center" });
    for (const [position, text] of log.computeTicks(0, log.length, Math.ceil(width / 130), 0)) {
      const halfWidth = context.measureText(text).width / 2;
      context.fillRect(position * scale, baseline, 1, 3);
      context.fillText(text, clamp(position * scale, halfWidth, width - halfWidth), baseline + 14);
    }
    this.backgroundImage = context.getImageData(0, 0, canvas.width, canvas.height);
    if (this.range) this.drawViewport(...this.range);
  }

  /** Outline the range that the detail view shows. */
  drawViewport(from, to) {
    this.range = [from, to];
    if (!this.backgroundImage) return;
    const width = Math.max(4, (to - from) * this.scale);
    const box = [((from + to) / 2) * this.scale - width / 2, 0.75, width, this.height - AXIS_HEIGHT - 1];
    this.context.putImageData(this.backgroundImage, 0, 0);
    Object.assign(this.context, { fillStyle: "rgba(27,36,48,0.08)", strokeStyle: "#1b2430", lineWidth: 1.5 });
    this.context.fillRect(...box);
    this.context.strokeRect(...box);
  }

  trackPointer(downEvent) {
    const start = downEvent.offsetX / this.scale;
    const range = (event) => [start, event.offsetX / this.scale].sort((a, b) => a - b);
    const isDrag = (event) => Math.abs(event.offsetX - downEvent.offsetX) > 3;
    this.canvas.setPointerCapture(downEvent.pointerId);
    this.canvas.onpointermove = (event) => isDrag(event) && this.drawViewport(...range(event));
    this.canvas.onlostpointercapture = () => (this.canvas.onpointermove = this.canvas.onpointerup = null);
    this.canvas.onpointerup = (event) => {
      if (isDrag(event)) return this.onRange(...range(event));
      const distance = (mark) => Math.max(mark.from - start, start - mark.to, 0) * this.scale;
      const laneMarks = this.lanes[Math.floor(downEvent.offsetY / LANE_HEIGHT)] ?? [];
      const nearbyMarks = laneMarks.filter((mark) => distance(mark) < 5);
      if (nearbyMarks.length) this.onMark(nearbyMarks.sort((a, b) => distance(a) - distance(b))[0]);
      else this.onPosition(start);
    };
  }
}
