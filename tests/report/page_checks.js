// Measurements of a rendered page. Each function returns a list that describes the violations.
(() => {
  const isVisible = (element) => element.checkVisibility() && !element.closest("#js-plotly-tester");
  const parseColor = (text, opacity = 1) => {
    const [red, green, blue, alpha = 1] = text.match(/[\d.]+/g)?.map(Number) ?? [0, 0, 0, 0];
    return [red, green, blue, alpha * opacity];
  };
  const blendColors = (below, above) => [0, 1, 2].map((index) => below[index] + (above[index] - below[index]) * above[3]);
  const getFill = (element) => parseColor(getComputedStyle(element).fill, getComputedStyle(element).fillOpacity);

  function computeBackground(element) {
    if (!element) return [255, 255, 255];
    const box = element.querySelector(":scope > rect.bg");
    return blendColors(computeBackground(element.parentElement), box ? getFill(box) : parseColor(getComputedStyle(element).backgroundColor));
  }

  /** The relative luminance of WCAG 2. */
  function computeLuminance(color) {
    const [red, green, blue] = color.map((value) => value / 255).map((value) => (value <= 0.04045 ? value / 12.92 : ((value + 0.055) / 1.055) ** 2.4));
    return 0.2126 * red + 0.7152 * green + 0.0722 * blue;
  }

  function findLowContrastTexts() {
    const hasText = (element) => [...element.childNodes].some((node) => node.nodeType === Node.TEXT_NODE && node.data.trim());
    const elements = [...document.body.querySelectorAll(':not([aria-disabled="true"])')].filter((element) => hasText(element) && isVisible(element));
    return elements.flatMap((element) => {
      const background = computeBackground(element);
      const color = element instanceof SVGElement ? getFill(element) : parseColor(getComputedStyle(element).color);
      const [dark, light] = [blendColors(background, color), background].map(computeLuminance).sort((a, b) => a - b);
      const ratio = (light + 0.05) / (dark + 0.05);
      return ratio < 4.5 ? [`${element.textContent}: ${ratio.toFixed(2)}`] : [];
    });
  }

  /** Texts of a figure that overlap each other, or that its left or right edge cuts off. */
  function findObscuredTexts() {
    return [...document.querySelectorAll(".js-plotly-plot")].filter(isVisible).flatMap((plot) => {
      const frame = plot.getBoundingClientRect();
      const boxes = [...plot.querySelectorAll("text")].filter((text) => text.textContent && isVisible(text)).map((text) => [text.textContent, text.getBoundingClientRect()]);
      const overlaps = (a, b) => Math.min(a.right, b.right) - Math.max(a.left, b.left) > 2 && Math.min(a.bottom, b.bottom) - Math.max(a.top, b.top) > 3;
      return boxes.flatMap(([text, box], index) => [
        ...(box.left < frame.left - 2 || box.right > frame.right + 2 ? [`${text} is cut off`] : []),
        ...boxes.slice(index + 1).filter(([, other]) => overlaps(box, other)).map(([other]) => `${text} overlaps ${other}`),
      ]);
    });
  }

  const focusedElements = new Set();
  document.addEventListener("focusin", ({ target }) => focusedElements.add(target));

  /** Controls that have not had the focus. The links of a table count as one, and the lanes repeat those of a table. */
  function findUnfocusedControls() {
    const controls = document.querySelectorAll("a[href]:not(#lanes a), button, select, input, summary, .js-plotly-plot.plot, #detail, .legend .traces, .slider-container");
    const isReached = (control) => [control, ...(control.closest("tbody")?.querySelectorAll("a") ?? [])].some((element) => focusedElements.has(element));
    return [...controls].filter((control) => isVisible(control) && !isReached(control)).map((control) => control.outerHTML.slice(0, 100));
  }

  window.checks = { findLowContrastTexts, findObscuredTexts, findUnfocusedControls };
})();
