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

const FOLD = { start: 8, end: 30, endWhileRead: 500, page: 200 };

/** A list that may grow without end. It has elements for its start and its end, and folds the middle. */
export class FoldedList {
  #builders = [];
  #start = 0; // How many have elements, above the fold.
  #end = []; // The elements below it.
  #built = 0; // The index that follows those.
  #trailing = [];
  #button = h("button.more", { onclick: () => this.#unfold() });
  #fold = h("li.fold", { hidden: true }, this.#button);

  constructor(selector) {
    this.element = h(selector, this.#fold);
  }

  get length() {
    return this.#builders.length;
  }

  add(build) {
    this.#builders.push(build);
  }

  /** `trailing` elements follow the list's own. What someone may be reading is folded only late. */
  draw(trailing, { mayFold }) {
    while (this.#start < Math.min(FOLD.start, this.length)) this.#fold.before(this.#builders[this.#start++]());
    const first = Math.max(this.#start, this.length - (mayFold ? FOLD.end : FOLD.endWhileRead));
    while (this.#end.length && this.#built - this.#end.length < first) this.#end.shift().remove();
    for (this.#built = Math.max(this.#built, first); this.#built < this.length; this.#built++) {
      const element = this.#builders[this.#built]();
      (this.#end.at(-1) ?? this.#fold).after(element);
      this.#end.push(element);
    }
    if (trailing.length !== this.#trailing.length || trailing.some((each, index) => each !== this.#trailing[index])) {
      for (const element of this.#trailing) element.remove();
      this.element.append(...(this.#trailing = trailing));
    }
    this.#label();
  }

  get #folded() {
    return this.#built - this.#end.length - this.#start;
  }

  #unfold() {
    for (let left = Math.min(FOLD.page, this.#folded); left; left--) this.#fold.before(this.#builders[this.#start++]());
    this.#label();
  }

  #label() {
    this.#fold.hidden = !this.#folded;
    setText(this.#button, `Show more (${count(this.#folded)} left)`);
  }
}

let toastTimer;

export function toast(message) {
  if (!$("#toast")) return alert(message); // We are inside another page.
  $("#toast").textContent = message;
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => $("#toast").replaceChildren(), 6000);
}

/** An event handler whose failure the user is told about. */
export const reporting = (action) => (event) => action(event).catch((error) => toast(error.message));
