// How a conversation stands, above its timeline, whose end may be far out of sight.

import { withoutEscapes } from "./ansi.js";
import { fill, h } from "./dom.js";
import { fix } from "./steps.js";

const SHORT_TIMELINE = 3; // A prompt, an answer and its stop reason.
const SHORT_REFUSAL = 2; // A prompt and its error.
const MAX_PROBLEMS = 3;
const EXPLANATIONS = {
  "agent left": "The agent closed the connection before its response was complete. It may have timed out.",
  cut: "An injected fault dropped the connection.",
  "timed out": "The calls timed out, so the code will not get results that come now.",
  expired: "The container expired while its code waited for results. The agent learns of that with its next request.",
  lost: "The container was lost while its code waited for results. The agent learns of that with its next request.",
  dropped: "The container was dropped to make room. The agent learns of that with its next request.",
};

const passage = (title, text) => h("p.clamped", h("b", title), " ", withoutEscapes(text));

export class Outcome {
  element = h("div.outcome");
  #error;
  #answer;
  #stopReason;
  #drawn;

  add(entry) {
    if (entry.kind === "error") this.#error = entry;
    if (entry.kind === "response") this.#stopReason = entry.stop_reason;
    if (entry.kind === "request") this.#answer = undefined;
    if (entry.kind !== "pass") return;
    this.#answer = entry.wrote.map((block) => (block.type === "text" ? block.text : "")).join("");
  }

  show(status, problems, steps) {
    const state = JSON.stringify([status, problems, steps]);
    if (state === this.#drawn) return;
    this.#drawn = state;
    const found = problems.slice(0, MAX_PROBLEMS).map((each) => h("div.callout.bad", passage(each.kind, each.message)));
    fill(this.element, this.#ending(status, steps), found);
  }

  #ending(status, steps) {
    if (status === "refused") {
      const error = this.#error;
      return steps > SHORT_REFUSAL && error && h("div.callout.bad", passage(`Refused with ${error.status}`, error.message.text), fix(error));
    }
    if (status === "cut short") return h("div.callout.warn", passage(`Stopped with ${this.#stopReason}`, this.#answer ?? ""));
    if (status === "done") return steps > SHORT_TIMELINE && this.#answer && h("div.callout.plain", passage("Answer", this.#answer));
    return EXPLANATIONS[status] && h("p.callout.warn", EXPLANATIONS[status]);
  }
}
