"use strict";

// Draws figures in the page's theme. Embedded ones are drawn as they come into view, so a long page opens fast.

const THEME = parseEmbeddedJson(getElement("theme"));
const TEXT_COLOR = THEME.layout.title.font.color;
const CONFIG = { responsive: true, displaylogo: false, showTips: false, modeBarButtons: [["toImage", "resetScale2d"]] };
/** On a touch screen, a drag across a figure must scroll the page. */
const DRAG_MODE = matchMedia("(pointer: coarse)").matches ? false : "zoom";

/** As theme.escape_label: users' text must not be read as markup by Plotly. */
const escapeLabel = (text) => text.replace(/[&<>%$]/g, (character) => `&#${character.charCodeAt(0)};`);

/** Draw or redraw a figure. */
function drawFigure(element, figure, config = {}) {
  const layout = { dragmode: DRAG_MODE, ...figure.layout, template: THEME };
  return Plotly.react(element, figure.data, layout, { ...CONFIG, ...config });
}

/** Draw `panels`, each `{ title, traces }`, one above the other on a fixed x axis. The titles are markup. */
function drawPanels(element, panels, xTitle, shapes = []) {
  const height = Math.max(260, 60 + 110 * panels.length);
  const titleFraction = 22 / (height - 46);
  const layout = {
    height,
    width: element.clientWidth,
    margin: { l: 48, r: 8, t: 2, b: 44 },
    showlegend: false,
    hovermode: "x",
    shapes,
    annotations: [],
    xaxis: { title: { text: xTitle }, anchor: `y${panels.length > 1 ? panels.length : ""}`, fixedrange: true },
  };
  const data = panels.flatMap(({ title, traces }, row) => {
    const [axis, top] = [row ? row + 1 : "", 1 - row / panels.length - titleFraction];
    layout[`yaxis${axis}`] = { domain: [1 - (row + 1) / panels.length, top], fixedrange: true, hoverformat: ".4~g" };
    const placement = { x: 0, y: top, xref: "paper", yref: "paper", xanchor: "left", yanchor: "bottom" };
    layout.annotations.push({ ...placement, text: title, showarrow: false });
    return traces.map((trace) => ({ mode: "lines", ...trace, yaxis: `y${axis}` }));
  });
  element.style.height = `${height}px`;
  return drawFigure(element, { data, layout }, { displayModeBar: false, responsive: false });
}

/** Call `listener` whenever the width of a visible `element` has changed. */
function observeWidth(element, listener) {
  let width = element.clientWidth;
  new ResizeObserver(() => {
    if (element.clientWidth === width) return;
    width = element.clientWidth;
    if (width) requestAnimationFrame(listener);
  }).observe(element);
}

/** Draw each embedded figure when it is near the viewport. It then dispatches the event "drawn". */
function observePlots() {
  const plots = [...document.querySelectorAll(".plot:has(> script)")];
  const drawPlot = async (plot) => {
    const source = plot.querySelector(":scope > script");
    if (!source) return;
    source.remove();
    await drawFigure(plot, parseEmbeddedJson(source));
    bindFigureControls(plot, plots.indexOf(plot) + 1);
    plot.dispatchEvent(new Event("drawn", { bubbles: true }));
  };
  const observer = new IntersectionObserver(
    (entries) => entries.filter((entry) => entry.isIntersecting).forEach((entry) => drawPlot(entry.target)),
    { rootMargin: "300px" },
  );
  for (const plot of plots) {
    makePlotFocusable(plot);
    observer.observe(plot);
  }
  addEventListener("beforeprint", () => plots.forEach(drawPlot));
}
