// A conversation in order: who said, ran and waited for what, and what is going on now.

import { Activity } from "./activity.js";
import { Batch } from "./calls.js";
import { FoldedList, disclosure, h } from "./dom.js";
import { duration, joined, plural } from "./format.js";
import { isGoingOn } from "./list.js";
import { describeEdit, exitBadge, output, prompt, prose, refusal, speech, stepElement, tokenCounts } from "./steps.js";
import { textBox } from "./text.js";

const CONTAINER_CHANGES = {
  timed_out: "Calls timed out",
  expired: "Container expired",
  dropped: "Container dropped to make room",
  lost: "Container lost",
};
const CONTAINER_CAUSES = { asked: "on purpose", clock: "its deadline was brought nearer", time: "at its deadline", crash: "its sandbox died" };
const COMPACTION_CAUSES = { threshold: "past the trigger", request: "on request", fault: "by a fault" };
const BATCH_CHANGES = { created: "Batch created", answering: "In a batch", ended: "Batch ended" };

export class Timeline {
  steps = new FoldedList("ol.timeline");
  element = this.steps.element;
  #activity = new Activity();
  #calls = new Map();
  #noticed = new Set();
  #ticking = new Set();
  #batch;
  #container; // Of the response that the agent has yet to follow up.
  #start;
  #latest;
  #verdict = { state: "", steps: [] };

  add(entry) {
    this.#start ??= entry.time;
    this.#latest = entry.time;
    switch (entry.kind) {
      case "request":
        return this.#addRequest(entry);
      case "pass":
        return this.#addPass(entry);
      case "compaction":
        return this.#addCompaction(entry);
      case "call":
        return this.#addCall(entry);
      case "result":
        return this.#addResult(entry);
      case "execution":
        return this.#step(entry, "sandbox", "Output", exitBadge(entry), () => output(entry));
      case "response":
        return this.#addResponse(entry);
      case "error":
        this.#addPrompt(entry);
        return this.#step(entry, "bad", `Refused with ${entry.status}`, entry.path, () => refusal(entry));
      case "left":
        return this.#step(entry, "warn", "The agent left", "it closed the connection before its response was complete");
      case "fault":
        return this.#step(entry, "warn", "Fault injected", entry.type);
      case "container":
        return this.#addContainerChange(entry);
      case "cleared":
        return this.#step(entry, "end", "Context cleared", entry.edits.map(describeEdit).join("; "));
      case "tool_changes":
        return this.#step(entry, "end", "Tools changed", entry.changes.map((each) => Object.entries(each)[0].join(" ")).join(", "));
      case "skill":
        return this.#step(entry, "sandbox", "Skill loaded", joined(entry.name, `version ${entry.version}`));
      case "batch":
        return this.#step(entry, "end", BATCH_CHANGES[entry.change], joined(entry.detail, entry.id));
      case "notice":
        this.#noticed.add(entry.message.text);
        if (entry.topic === "stray_file") return; // The output's step has said so.
        return this.#step(entry, "warn", "Notice", entry.topic !== "other" && entry.topic, () => prose(entry, entry.message));
    }
  }

  /** Bring the page up to date with the entries, and with the rest of the server's answer. */
  draw({ now, activity, summary, containers, problems, notices = [], other_problems = [] }, { mayFold }) {
    for (const batch of this.#ticking) {
      batch.tick(now);
      if (batch.ended && !batch.open) this.#ticking.delete(batch);
    }
    const states = containers.filter((each) => each.conversation === summary.id).map((each) => each.state);
    this.#activity.show(activity, { status: summary.status, states, sinceLastEntry: now - this.#latest });
    const verdict = this.#verdictSteps(problems, notices.filter((each) => !this.#noticed.has(each.message)), isGoingOn(summary) ? [] : other_problems);
    this.steps.draw([...this.#activity.steps, ...verdict].filter(Boolean), { mayFold });
  }

  #verdictSteps(own, notices, others) {
    const state = JSON.stringify([own, notices, others]);
    if (state !== this.#verdict.state) {
      const steps = own.map(({ kind, message }) => stepElement("bad", "Problem", kind, h("pre.prose.callout.bad", message)));
      steps.unshift(...notices.map(({ kind, message }) => stepElement("warn", "Notice", kind, h("pre.prose", message))));
      const summary = `The verdict has ${plural(others.length, "problem")} elsewhere in this workspace`;
      const list = () => h("div", others.map(({ kind, message }) => h("p", h("b", kind), " ", message)));
      this.#verdict = { state, steps: [...steps, others.length && h("li", disclosure(".aside", summary, list))] };
    }
    return this.#verdict.steps;
  }

  #addRequest(entry) {
    this.#container = undefined;
    if (entry.history !== "brought" || this.steps.length) return;
    this.#step(entry, "end", "Earlier messages", "the agent brought examples or a stored history, which “What the model saw” shows");
  }

  #addPrompt(entry) {
    const blocks = entry.saw.filter((block) => block.role === "user" && !block.type.endsWith("tool_result"));
    if (blocks.length) this.#step(entry, "user", "User", "", () => prompt(entry, blocks));
    // The first pass's are the system prompt, which has its place in what the model saw.
    const notes = entry.saw.filter((block) => block.role === "system" && block.type === "text");
    if (entry.step > 1 && notes.length) this.#step(entry, "user", "System", "", () => prompt(entry, notes));
  }

  #addPass(entry) {
    this.#addPrompt(entry);
    const source = entry.script ? `${entry.script}, step ${entry.step}` : `pass ${entry.step}`;
    this.#step(entry, "model", "Claude", joined(source, tokenCounts(entry.usage)), () => speech(entry));
  }

  #addCompaction(entry) {
    this.#addPrompt(entry);
    const facts = joined(COMPACTION_CAUSES[entry.cause], tokenCounts(entry.usage));
    const summary = () => disclosure(".aside", "Summary", () => prose(entry, entry.summary));
    this.#step(entry, "model", "Compaction", facts, entry.summary ? summary : () => h("p.warn", "No summary was written."));
  }

  #addCall(entry) {
    if (entry.code) {
      const title = entry.code.language === "bash" ? "Bash" : "Python";
      const body = () => h("div.card", textBox(entry, entry.code, { style: "code" }));
      return this.#step(entry, "sandbox", title, entry.id, body);
    }
    if (!this.#batch?.takes(entry)) {
      const batch = new Batch(entry);
      const lane = entry.runs_on === "client" ? "agent" : "sandbox";
      this.#step(entry, lane, batch.title, batch.facts, () => h("div.card", batch.calls.element));
      this.#batch = batch;
    }
    this.#batch.ended = undefined;
    this.#ticking.add(this.#batch);
    this.#calls.set(entry.id, this.#batch.add(entry));
  }

  #addResult(entry) {
    const call = this.#calls.get(entry.id);
    this.#calls.delete(entry.id);
    if (call) call.answer(entry);
    else if (entry.is_error) this.#step(entry, "bad", "Tool error", entry.name, () => prose(entry, entry.content));
    if (entry.late && call?.batch.open === 0) {
      const results = plural(call.batch.size, "result");
      if (call.batch.wasInterrupted) this.#step(entry, "warn", "Not delivered", `the container had been taken away, so the code never got ${results}`);
      else this.#step(entry, "bad", "Too late", `the code had stopped waiting, and never got ${results}`);
    }
  }

  #addResponse(entry) {
    this.#batch = undefined;
    this.#container = entry.container?.id;
    if (entry.repeated) this.#step(entry, "end", "Response sent again", entry.stop_reason);
    else if (entry.stop_reason !== "tool_use") this.#step(entry, "end", "Stopped", entry.stop_reason);
  }

  #addContainerChange(entry) {
    const isCurrent = (this.#container ?? entry.id) === entry.id;
    for (const batch of this.#ticking) if (isCurrent && batch.suspends && batch.open) batch.abandon(entry);
    this.#step(entry, "warn", CONTAINER_CHANGES[entry.change], joined(CONTAINER_CAUSES[entry.cause], entry.id));
  }

  #step(entry, lane, title, facts, body) {
    this.#batch = undefined;
    const time = `+${duration(entry.time - this.#start)}`;
    this.steps.add(() => stepElement(lane, title, facts, body?.(), time));
  }
}
