// A conversation in order: who said, ran and waited for what. Entries only ever add to it.

import { Batch } from "./calls.js";
import { PagedList, disclosure, h } from "./dom.js";
import { fileCard } from "./files.js";
import { count, duration, joined } from "./format.js";
import { rawBox } from "./raw.js";
import { textBox } from "./text.js";

const CONTAINER_CHANGES = {
  expired: "Container expired",
  dropped: "Container dropped to make room",
  lost: "Container lost",
};

export class Timeline {
  #steps = new PagedList("ol.timeline", 100);
  #calls = new Map();
  #ticking = new Set();
  #batch;
  #start;
  element = this.#steps.element;

  add(entry) {
    this.#start ??= entry.time;
    switch (entry.kind) {
      case "pass":
        return this.#addPass(entry);
      case "call":
        return this.#addCall(entry);
      case "result":
        return this.#addResult(entry);
      case "execution":
        return this.#step(entry, "sandbox", "Output", exitBadge(entry), () => output(entry));
      case "response":
        return this.#addResponse(entry);
      case "error":
        return this.#step(entry, "bad", `Refused with ${entry.status}`, entry.path, () => refusal(entry));
      case "fault":
        return this.#step(entry, "warn", "Fault injected", entry.type);
      case "container":
        for (const batch of this.#ticking) if (batch.suspends && batch.open) batch.abandon(entry);
        return this.#step(entry, "warn", CONTAINER_CHANGES[entry.change] ?? entry.change, entry.id);
      case "notice":
        return this.#step(entry, "warn", "Notice", "", () => prose(entry, entry.message));
    }
  }

  tick(now) {
    for (const batch of this.#ticking) {
      batch.tick(now);
      if (batch.ended) this.#ticking.delete(batch);
    }
  }

  #addPass(entry) {
    for (const block of entry.saw) {
      if (block.role !== "user" || block.type.endsWith("tool_result")) continue;
      const facts = block.type === "text" ? "" : block.type;
      this.#step(entry, "user", "User", facts, () => block.text && prose(entry, block));
    }
    const source = entry.script ? `${entry.script}, step ${entry.step}` : `pass ${entry.step}`;
    const facts = joined(source, `${count(entry.usage.output_tokens)} tokens out`);
    this.#step(entry, "model", "Claude", facts, () => speech(entry));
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
  }

  #addResponse(entry) {
    this.#batch = undefined;
    if (entry.repeated) this.#step(entry, "end", "Response sent again", entry.stop_reason);
    else if (entry.stop_reason !== "tool_use") this.#step(entry, "end", "Stopped", entry.stop_reason);
  }

  #step(entry, lane, title, facts, body) {
    this.#batch = undefined;
    const time = `+${duration(entry.time - this.#start)}`;
    this.#steps.add(() => {
      const header = h("header", h("h3", title), facts instanceof Node ? facts : h("span.facts", facts), h("time", time));
      return h(`li.step.lane-${lane}`, header, body?.());
    });
  }
}

const prose = (entry, excerpt) => textBox(entry, excerpt, { style: "prose" });
const exitBadge = ({ return_code }) => h(`span.badge.${return_code ? "bad" : "good"}`, `exit ${return_code}`);

function speech(entry) {
  return entry.wrote.map((block) =>
    block.type === "thinking" ? disclosure(".aside", "Thinking", () => prose(entry, block)) : prose(entry, block),
  );
}

function output(entry) {
  const streams = ["stdout", "stderr"]
    .filter((name) => entry[name].text)
    .map((name) => h(`div.stream.${name}`, h("h4", name), textBox(entry, entry[name])));
  const files = new PagedList("div.files", 12);
  for (const file of entry.files) files.add(() => fileCard(entry.workspace, file));
  return [streams.length ? h("div.card", streams) : h("p.muted", "Nothing was printed."), files.element];
}

function refusal(entry) {
  return h(
    "div.callout.bad",
    prose(entry, entry.message),
    entry.hint && h("p.fix", h("b", "Fix "), entry.hint),
    entry.rule && h("p.muted", "Rule ", h("code", entry.rule)),
    !entry.conversation && disclosure(".aside", "The request", () => h("div.card", rawBox(entry))),
  );
}
