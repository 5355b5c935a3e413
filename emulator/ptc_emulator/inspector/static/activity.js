// The end of a timeline that is still going on: what is being printed or written, and for how long.

import { paintOutput } from "./ansi.js";
import { h, setText } from "./dom.js";
import { duration } from "./format.js";
import { stepElement, streamElement } from "./steps.js";

export class Activity {
  #facts = h("span.facts");
  #drawn;
  steps = [];

  /** `states` are those of its containers. Code may be running even after its agent has left. */
  show(activity, { status, states, sinceLastEntry }) {
    const isRunning = states.includes("running");
    const halted = states.includes("suspended") ? "the code is suspended" : "the code has stopped";
    const { execution, prompt, tails = {}, seconds = sinceLastEntry } = activity ?? {};
    const kind = execution ? "code" : activity ? "pass" : status === "running" && "other";
    const verbs = { code: isRunning && "running for", pass: "writing for", other: "for" };
    setText(this.#facts, verbs[kind] ? `${verbs[kind]} ${duration(seconds)}` : halted);

    const state = JSON.stringify([kind, prompt, tails, isRunning]);
    if (state === this.#drawn) return;
    this.#drawn = state;
    const texts = Object.entries(tails);
    const step = (lane, title, body) => stepElement(`${lane}.now`, title, this.#facts, body);
    if (kind === "pass") {
      const speech = texts.map(([type, text]) => h(`pre.prose.${type === "text" ? "" : "muted"}`, text));
      this.steps = [prompt && stepElement("user", "User", "", h("pre.prose", prompt)), step("model", "Claude", speech)];
    } else if (kind === "code" && (isRunning || texts.length)) {
      const streams = texts.map(([name, text]) => streamElement(name, h("div.tail", h("pre", paintOutput(text)))));
      this.steps = [step(isRunning ? "sandbox" : "end", "Output so far", h("div.card", streams))];
    } else {
      this.steps = [kind === "other" && step("end", "Working")];
    }
  }
}
