"use strict";

// The state of the page, kept in the URL's fragment as `#target&key=value&...`.
// `target` is the id of the element in view. Controls call `update`, and redraw only from `watch`.

class View {
  #watchers = [];
  #focusByHash = new Map();

  constructor() {
    Object.assign(this, View.parseHash(location.hash));
    addEventListener("popstate", ({ state }) => {
      this.#applyLocation();
      // The browser restores the scroll position of an entry that this page created.
      if (state === null) this.revealTarget();
      const focused = this.#focusByHash.get(location.hash);
      if (focused?.isConnected) focused.focus({ preventScroll: true });
    });
    document.addEventListener("click", (event) => {
      const link = event.target.closest('a[href^="#"]');
      if (!link || event.ctrlKey || event.metaKey || event.shiftKey) return;
      event.preventDefault();
      this.navigate(link.getAttribute("href"));
    });
  }

  static parseHash(hash) {
    const [target, ...pairs] = hash.slice(1).split("&");
    return { target, parameters: new URLSearchParams(pairs.join("&")) };
  }

  /** Return the value of `key`, or "" if the URL has none. */
  get(key) {
    return this.parameters.get(key) ?? "";
  }

  /** Call `listener` with the values of `keys`, now and whenever one changes. Return its first result. */
  watch(keys, listener) {
    const watcher = { keys, listener, values: keys.map((key) => this.get(key)) };
    this.#watchers.push(watcher);
    return listener(...watcher.values);
  }

  /** Set the keys in `changes`, of which "" deletes one. The section around `source` becomes the target. */
  update(source, changes, { replace = false } = {}) {
    this.#commit(source.closest(".card[id], [data-target]")?.id ?? this.target, Object.entries(changes), replace);
  }

  /** Merge the keys of `hash` into the view, and move the focus to its target. */
  navigate(hash) {
    const { target, parameters } = View.parseHash(hash);
    this.#commit(target, parameters, false);
    this.revealTarget();
  }

  revealTarget() {
    const element = this.target && getElement(this.target);
    if (!element) return;
    if (!element.hasAttribute("tabindex")) element.tabIndex = -1;
    element.focus({ preventScroll: true });
    const { top, bottom } = element.getBoundingClientRect();
    if (top < 0 || bottom > innerHeight) element.scrollIntoView();
  }

  #commit(target, changes, replace) {
    const parameters = new URLSearchParams(this.parameters);
    for (const [key, value] of changes) {
      if (value === "") parameters.delete(key);
      else parameters.set(key, value);
    }
    const url = new URL(location.href);
    url.hash = parameters.size ? `${target}&${parameters}` : target;
    if (url.href === location.href) return;
    this.#focusByHash.set(location.hash, document.activeElement);
    history[replace ? "replaceState" : "pushState"]({}, "", url);
    this.#applyLocation();
  }

  #applyLocation() {
    Object.assign(this, View.parseHash(location.hash));
    for (const watcher of [...this.#watchers]) {
      const values = watcher.keys.map((key) => this.get(key));
      if (values.some((value, index) => value !== watcher.values[index])) watcher.listener(...(watcher.values = values));
    }
  }
}

const view = new View();

/** Return the finite numbers of a value such as "10_2.5", or null unless there are `count` of them. */
function parseNumbers(text, count) {
  const numbers = text.split("_").map(Number.parseFloat);
  return numbers.length === count && numbers.every(Number.isFinite) ? numbers : null;
}

/** Keep a checkbox in the view under `key`, and call `listener` with its state. */
function bindCheckbox(checkbox, key, listener) {
  checkbox.addEventListener("change", () => view.update(checkbox, { [key]: Number(checkbox.checked) }));
  view.watch([key], (value) => listener((checkbox.checked = value ? value === "1" : checkbox.defaultChecked)));
}

/** Keep in the view whether a `<details>` element is open. That adds no entry to the history. */
function bindDetails(details, key) {
  details.addEventListener("toggle", () => {
    if (details.open !== Boolean(view.get(key))) view.update(details, { [key]: details.open ? 1 : "" }, { replace: true });
  });
  view.watch([key], (value) => (details.open = Boolean(value)));
}
