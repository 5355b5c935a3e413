// The traffic itself: each request's body, and each response's events.

import { PagedList, disclosure, h } from "./dom.js";
import { joined, timeOfDay } from "./format.js";
import { textBox } from "./text.js";

export function rawBox(entry) {
  const style = entry.kind === "response" ? "events" : "";
  return textBox(entry, { text: "", cut: true, path: "raw" }, { style, json: true, eager: true });
}

export class RawTraffic {
  #rows = new PagedList("div.card.calls", 100);
  #awaitsAnswer = false;
  element = this.#rows.element;

  add(entry) {
    if (entry.kind === "request") {
      const facts = joined(entry.model, entry.stream && "streamed", entry.thread && `thread ${entry.thread}`);
      this.#row(entry, "Request", facts, () => rawBox(entry));
    } else if (entry.kind === "response") {
      this.#row(entry, "Response", joined(entry.stop_reason, entry.id), () => rawBox(entry));
    } else if (entry.kind === "error") {
      // A request that was never accepted has no entry of its own: its body is kept with the error.
      if (!this.#awaitsAnswer) this.#row(entry, "Request", entry.path, () => rawBox(entry));
      this.#row(entry, `Error ${entry.status}`, entry.rule, () => textBox(entry, entry.message));
    } else if (entry.kind !== "left") {
      return;
    }
    this.#awaitsAnswer = entry.kind === "request";
  }

  #row(entry, title, facts, body) {
    this.#rows.add(() => {
      const summary = [h("span.signature", h("b", title), " ", facts), h("time", timeOfDay(entry.time))];
      return disclosure(".call.traffic", summary, () => h("div.opened", body()));
    });
  }
}
