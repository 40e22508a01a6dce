"use strict";

// Helpers for elements and text, which all other scripts use.

/** Promises that must resolve before the page restores the view in its URL. */
const startupTasks = [];

const getElement = (id) => document.getElementById(id);
const parseEmbeddedJson = (element) => JSON.parse(element.textContent);
const clamp = (value, low, high) => Math.min(Math.max(value, low), high);
const truncateText = (text, maxLength) => (text.length > maxLength ? `${text.slice(0, maxLength - 1)}…` : text);

/** Create an element whose children are text or elements, and never markup. */
function createElement(tag, properties = {}, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children);
  return element;
}

/** Fill a `<dl>` with [heading, text] pairs. */
function renderFacts(list, pairs) {
  const createFact = ([heading, text]) => createElement("div", {}, createElement("dt", {}, heading), createElement("dd", {}, text));
  list.replaceChildren(...pairs.map(createFact));
}

/** Call `action` on a click. `aria-disabled` replaces `disabled`, with which the button would lose the focus. */
function addButtonAction(button, action) {
  button.addEventListener("click", () => button.ariaDisabled !== "true" && action());
}

/** Call the function in `actions` that is named after a key pressed within `element`. */
function addKeyActions(element, actions) {
  element.addEventListener("keydown", (event) => {
    if (event.defaultPrevented || event.altKey || event.ctrlKey || event.metaKey || !Object.hasOwn(actions, event.key)) return;
    event.preventDefault();
    actions[event.key](event);
  });
}
