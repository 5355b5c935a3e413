// Building elements. A string only ever becomes a text node.

import { count } from "./format.js";

export const $ = (selector) => document.querySelector(selector);

/** `h("p.muted", { title }, ...children)`. Properties are optional, and falsy children are skipped. */
export function h(selector, ...children) {
  const [tag, ...classes] = selector.split(".");
  const element = document.createElement(tag);
  element.classList.add(...classes.filter(Boolean));
  if (children[0]?.constructor === Object) Object.assign(element, children.shift());
  fill(element, ...children);
  return element;
}

export function fill(element, ...children) {
  element.replaceChildren(...children.flat().filter(Boolean));
}

/** Leaves equal text alone, which keeps a selection in it and keeps screen readers quiet. */
export function setText(element, text) {
  if (element.textContent !== text) element.textContent = text;
}

/** A `<details>` whose body is built when it is first opened. */
export function disclosure(selector, summary, body) {
  const details = h(`details${selector}`, h("summary", summary));
  details.addEventListener("toggle", () => details.append(body()), { once: true });
  return details;
}

/** A list that may grow without end, but builds elements only a page at a time. */
export class PagedList {
  #waiting = [];
  #room;

  constructor(selector, pageSize) {
    this.#room = this.pageSize = pageSize;
    this.items = h(selector);
    this.button = h("button.more", { hidden: true, onclick: () => this.#showMore() });
    this.element = h("div", this.items, this.button);
  }

  add(build) {
    this.#waiting.push(build);
    this.#flush();
  }

  #showMore() {
    this.#room += this.pageSize * 5;
    this.#flush();
  }

  #flush() {
    for (const build of this.#waiting.splice(0, this.#room)) {
      this.items.append(build());
      this.#room -= 1;
    }
    this.button.hidden = !this.#waiting.length;
    this.button.textContent = `Show more (${count(this.#waiting.length)} left)`;
  }
}

let toastTimer;

export function toast(message) {
  $("#toast").textContent = message;
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => $("#toast").replaceChildren(), 6000);
}

/** An event handler whose failure the user is told about. */
export const reporting = (action) => (event) => action(event).catch((error) => toast(error.message));
