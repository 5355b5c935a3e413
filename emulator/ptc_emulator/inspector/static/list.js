// The list of conversations. Only the rows in view exist as elements.

import { withoutEscapes } from "./ansi.js";
import { get, isTrace } from "./api.js";
import { $, fill, h } from "./dom.js";
import { joined, plural, shortLabel, timeOfDay } from "./format.js";
import { currentRoute, keyOf, linkTo } from "./route.js";

const ROW_HEIGHT = 62;
const SPARE_ROWS = 6;
const FILTER = "ptc-emulator-filter";

export const isGoingOn = ({ status }) => status === "running" || status === "waiting";
export const badges = (row) => row.badges.map(([words, tone]) => h(`span.badge.${tone}`, words));

export class ConversationList {
  rows = new Map();
  shown = [];
  #selected;
  #elements = new Map();
  #box = $("#list");
  #matches; // The keys that the server found, if there is a filter.
  #isStale = true;

  constructor(onFilter) {
    this.#box.onscroll = () => this.#draw();
    this.#box.onkeydown = (event) => this.#onKey(event);
    new ResizeObserver(() => this.#draw()).observe(this.#box);
    $("#search").value = (!isTrace() && sessionStorage.getItem(FILTER)) || "";
    $("#search").oninput = () => {
      sessionStorage.setItem(FILTER, $("#search").value);
      this.#box.scrollTop = 0;
      this.#isStale = true;
      onFilter();
    };
    $("#search").onkeydown = async (event) => {
      if (event.key !== "Enter" && event.key !== "ArrowDown") return;
      event.preventDefault();
      this.#box.focus();
      await this.#search();
      this.#filter();
      this.move(-Infinity);
    };
  }

  async apply({ rows, replace }) {
    if (!replace && !rows.length && !this.#isStale) return;
    await this.#search();
    const top = this.#box.scrollTop;
    const topIndex = Math.floor(top / ROW_HEIGHT);
    const anchor = top && this.shown[topIndex];
    if (replace) this.rows.clear();
    for (const row of rows) this.rows.set(keyOf(row), row);
    this.#filter();
    // New rows arrive above, and must not push away what the user has scrolled to.
    const index = anchor ? this.#indexOf(keyOf(anchor)) : -1;
    if (index >= 0) this.#box.scrollTop = top + (index - topIndex) * ROW_HEIGHT;
  }

  select(key) {
    if (key === this.#selected) return;
    this.#selected = key;
    const top = this.#indexOf(key) * ROW_HEIGHT;
    const least = top + ROW_HEIGHT - this.#box.clientHeight;
    if (top >= 0) this.#box.scrollTop = Math.min(top, Math.max(this.#box.scrollTop, least));
    this.#draw();
  }

  move(step) {
    const index = Math.max(Math.min(this.#indexOf(this.#selected) + step, this.shown.length - 1), 0);
    if (!this.shown[index]) return;
    this.select(keyOf(this.shown[index]));
    if (currentRoute().key) location.replace(linkTo(this.#selected));
    else location.assign(linkTo(this.#selected));
  }

  #indexOf(key) {
    return this.shown.findIndex((row) => keyOf(row) === key);
  }

  #onKey(event) {
    const steps = { ArrowDown: 1, ArrowUp: -1, PageDown: 10, PageUp: -10, Home: -Infinity, End: Infinity };
    if (event.key in steps) this.move(steps[event.key]);
    else if (event.key === "Enter") $("main").focus();
    else return;
    event.preventDefault();
  }

  async #search() {
    const words = $("#search").value;
    this.#matches = words.trim() && !isTrace() ? new Set((await get(`search?${new URLSearchParams({ words })}`)).keys) : undefined;
    this.#isStale = words !== $("#search").value;
  }

  #filter() {
    // A trace has no server to ask, so its rows are found by what they show.
    const words = isTrace() ? $("#search").value.toLowerCase().split(" ") : [];
    const shows = (row) => words.every((word) => joined(row.title, row.script, ...row.badges.map(([text]) => text)).toLowerCase().includes(word));
    const matches = (row) => this.#matches?.has(keyOf(row)) ?? shows(row);
    this.shown = [...this.rows.values()].filter(matches).sort((a, b) => b.started - a.started);
    $("#no-match").hidden = this.shown.length > 0;
    $("#rows").style.height = `${this.shown.length * ROW_HEIGHT}px`;
    this.#draw();
  }

  #draw() {
    const first = Math.max(Math.floor(this.#box.scrollTop / ROW_HEIGHT) - SPARE_ROWS, 0);
    const length = Math.ceil(this.#box.clientHeight / ROW_HEIGHT) + 2 * SPARE_ROWS;
    const inView = new Map(this.shown.slice(first, first + length).map((row) => [keyOf(row), row]));
    for (const [key, element] of this.#elements) {
      if (inView.has(key)) continue;
      element.remove();
      this.#elements.delete(key);
    }
    let index = first;
    let previous = null;
    for (const [key, row] of inView) {
      // Elements are kept, since a click is lost if its target is replaced halfway through.
      if (!this.#elements.has(key)) this.#elements.set(key, newOption(key));
      const element = this.#elements.get(key);
      const next = previous ? previous.nextSibling : $("#rows").firstChild;
      if (next !== element) $("#rows").insertBefore(element, next);
      if (element.row !== row) describe(element, row);
      element.style.top = `${index * ROW_HEIGHT}px`;
      element.ariaSelected = key === this.#selected;
      element.ariaPosInSet = ++index;
      element.ariaSetSize = this.shown.length;
      previous = element;
    }
    this.#box.setAttribute("aria-activedescendant", this.#elements.get(this.#selected)?.id ?? "");
  }
}

function newOption(key) {
  const element = h("div.row", { id: key, role: "option", onclick: () => (location.hash = linkTo(key)) });
  element.style.height = `${ROW_HEIGHT}px`;
  return element;
}

function describe(element, row) {
  element.row = row;
  const facts = joined(
    row.calls && plural(row.calls, "call"),
    row.errors && row.status !== "refused" && plural(row.errors, "error"),
    row.script,
  );
  fill(
    element,
    h("span.title", withoutEscapes(row.title)),
    h("time", timeOfDay(row.started)),
    h("span.facts", badges(row), facts),
    h("code", shortLabel(row.workspace)),
  );
}
