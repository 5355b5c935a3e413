// What the steps of a timeline look like.

import { PagedList, disclosure, h } from "./dom.js";
import { attachments, fileCard } from "./files.js";
import { count, joined } from "./format.js";
import { rawBox } from "./raw.js";
import { textBox } from "./text.js";

const MAX_STRAYS = 5;
const ONLY_OUTPUTS = "Production would not return it either: only files directly in $OUTPUT_DIR come back.";

export function stepElement(lane, title, facts, body, time) {
  const details = facts instanceof Node ? facts : h("span.facts", facts);
  return h(`li.step.lane-${lane}`, h("header", h("h3", title), details, time && h("time", time)), body);
}

export const streamElement = (name, text) => h(`div.stream.${name}`, h("h4", name), text);
export const prose = (entry, excerpt) => textBox(entry, excerpt, { style: "prose" });
export const exitBadge = ({ return_code }) => h(`span.badge.${return_code ? "bad" : "good"}`, `exit ${return_code}`);

export function tokenCounts(usage) {
  const read = usage.input_tokens + usage.cache_creation_input_tokens + usage.cache_read_input_tokens;
  return `${count(read)} tokens read, ${count(usage.output_tokens)} written`;
}

export function prompt(entry, blocks) {
  const written = blocks.filter((block) => block.type !== "image");
  const list = new PagedList("div", 10);
  for (const block of written) {
    const other = () => disclosure(".aside", block.type, () => prose(entry, block));
    list.add(block.type === "text" ? () => prose(entry, block) : other);
  }
  return [list.element, written.length < blocks.length && attachments(entry)];
}

export function speech(entry) {
  return entry.wrote.flatMap((block) => {
    if (block.type === "redacted_thinking") return h("p.muted", "Redacted thinking");
    if (block.type !== "thinking") return [prose(entry, block), ...block.citations.map(citation)];
    return block.text ? disclosure(".aside", "Thinking", () => prose(entry, block)) : h("p.muted", "Omitted thinking");
  });
}

const citation = ({ source, quote }) => h("blockquote.citation", h("cite", source), " ", quote);

export function output(entry) {
  const streams = ["stdout", "stderr"]
    .filter((name) => entry[name].text)
    .map((name) => streamElement(name, textBox(entry, entry[name], { style: "output" })));
  const files = new PagedList("div.files", 12);
  for (const file of entry.files) files.add(() => fileCard(entry.workspace, file));
  return [streams.length ? h("div.card", streams) : h("p.muted", "Nothing was printed."), files.element, unreturned(entry)];
}

function unreturned({ stray_files: paths, only_shows_chart }) {
  const others = paths.length - MAX_STRAYS;
  const names = paths.slice(0, MAX_STRAYS).join(", ") + (others > 0 ? ` and ${count(others)} more` : "");
  const what = names ? `The agent does not get ${names}.` : only_shows_chart && "A chart was shown, and not saved.";
  return what && h("p.callout.warn.hint", `${what} ${ONLY_OUTPUTS}`);
}

export const fix = (error) => error.hint && h("p.fix", h("b", "Fix "), error.hint);

export function refusal(entry) {
  return h(
    "div.callout.bad",
    prose(entry, entry.message),
    fix(entry),
    entry.rule && h("p.muted", "Rule ", h("code", entry.rule)),
    !entry.conversation && disclosure(".aside", "The request", () => h("div.card", rawBox(entry))),
  );
}

export function describeEdit({ cleared_tool_uses: results, cleared_thinking_turns: turns, cleared_input_tokens }) {
  return joined(results && `tool results: ${count(results)}`, turns && `turns of thinking: ${count(turns)}`, `${count(cleared_input_tokens)} tokens`);
}
