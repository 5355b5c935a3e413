// Calls that were made together, with their results and how long those took.

import { PagedList, disclosure, fill, h, setText } from "./dom.js";
import { attachments } from "./files.js";
import { count, duration, joined, plural } from "./format.js";
import { oneLine, textBox } from "./text.js";

/** Whether a container's change came from outside, and not from a deadline that the agent missed. */
export const isInterruption = ({ cause }) => cause !== "time" && cause !== "clock";

export class Call {
  constructor(entry, batch) {
    this.entry = entry;
    this.batch = batch;
  }

  answer(result) {
    this.result = result;
    this.#drawResult();
    this.batch.answered(result);
  }

  build() {
    this.preview = h("span.preview");
    this.attached = h("div.attached");
    this.#drawResult();
    const summary = [h("span.signature", h("b", this.entry.name), " ", oneLine(this.entry.input)), this.preview];
    const details = disclosure(".call", summary, () => {
      this.body = h("div");
      this.#drawResult();
      const input = textBox(this.entry, this.entry.input, { json: true, eager: true });
      return h("div.opened", h("h4", "Input ", h("code", this.entry.id)), input, this.body);
    });
    return h("div.answered", details, this.attached);
  }

  #drawResult() {
    const { result, preview, body } = this;
    if (!preview) return;
    const flaw = result?.late ? (this.batch.wasInterrupted ? "not delivered" : "too late") : result?.is_error && "error";
    const text = result ? joined(oneLine(result.content), ...result.attachments) || "(empty)" : "no result yet";
    preview.classList.toggle("bad", Boolean(flaw));
    preview.textContent = flaw ? `${flaw}: ${text}` : text;
    if (result?.attachments.length && !this.attached.firstChild) this.attached.append(attachments(result));
    if (!body || !result) return;
    const json = /^\s*[[{]/.test(result.content.text);
    fill(
      body,
      h("h4", `${result.is_error ? "Error" : "Result"}, ${plural(result.content.length, "character")}`),
      textBox(result, result.content, { json, eager: true }),
    );
  }
}

export class Batch {
  size = 0;
  open = 0;
  failed = 0;
  calls = new PagedList("div.calls", 10);
  facts = h("span.facts");

  constructor(first) {
    this.first = first;
    this.suspends = Boolean(first.execution) && first.runs_on === "client";
  }

  get title() {
    if (this.suspends) return "Suspended";
    if (this.first.runs_on === "client") return "Direct call";
    return this.first.execution ? "Server tool, from code" : "Server tool";
  }

  takes(entry) {
    return entry.execution === this.first.execution && entry.runs_on === this.first.runs_on;
  }

  add(entry) {
    const call = new Call(entry, this);
    this.size += 1;
    this.open += 1;
    this.calls.add(() => call.build());
    return call;
  }

  answered(result) {
    this.open -= 1;
    this.failed += result.is_error;
    this.ended ??= this.open ? undefined : result.time;
  }

  /** Its code stopped waiting before the results came. */
  abandon(entry) {
    this.ended ??= entry.time;
    this.outcome ??= isInterruption(entry) ? `container ${entry.change === "timed_out" ? "stopped" : entry.change} after` : "timed out after";
    this.wasInterrupted ??= isInterruption(entry);
  }

  tick(now) {
    const verb = this.outcome ?? (this.ended ? "waited" : "waiting for");
    const size = this.size > 1 ? `${count(this.size)} calls in parallel` : "1 call";
    setText(this.facts, joined(size, this.failed && `${count(this.failed)} failed`, `${verb} ${duration((this.ended ?? now) - this.first.time)}`));
  }
}
