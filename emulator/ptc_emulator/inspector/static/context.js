// What each pass of the model read, beside the results that only its code read.

import { PagedList, disclosure, fill, h } from "./dom.js";
import { count, joined, plural } from "./format.js";
import { oneLine, textBox } from "./text.js";

export class ModelContext {
  #comparison = h("div");
  #passes = new PagedList("div", 50);
  #row;
  #tools;
  #number = 0;
  element = h(
    "div",
    this.#comparison,
    h("div.sides.heads", h("h3.lane-model", "The model saw"), h("h3.lane-sandbox", "Stayed in the sandbox")),
    this.#passes.element,
  );

  add(entry) {
    if (entry.kind === "result" && entry.execution && !entry.late) {
      const row = this.#currentRow();
      row.nothingKept.remove();
      row.kept.add(() => keptResult(entry));
    } else if (entry.kind === "pass" || entry.kind === "compaction") {
      this.#addPass(entry);
    }
  }

  compare(savings) {
    if (!savings) {
      return fill(this.#comparison, h("p.muted", "No code has called a tool, so there is nothing to compare."));
    }
    fill(
      this.#comparison,
      h(
        "div.tiles",
        tile("Tokens read and written, over all passes", savings.tokens, savings.direct_tokens),
        tile("Model passes", savings.passes, savings.direct_passes),
      ),
      h(
        "p.muted.method",
        "Estimates, in which each pass counts all that it reads, cached or not. ",
        `About ${count(savings.kept_tokens)} tokens of results stayed in the sandbox. With direct `,
        "calls, each suspension would be a pass of the model, and every later pass would read its results, ",
        "but no pass would read the code tool's prompt.",
      ),
    );
  }

  #addPass(entry) {
    const { seen, heading } = this.#currentRow();
    this.#row = undefined;
    const tools = entry.tools?.join(", ") ?? this.#tools;
    heading.textContent = joined(entry.kind === "pass" ? `Pass ${++this.#number}` : "Compaction", tools !== this.#tools && tools && `tools: ${tools}`);
    this.#tools = tools;
    for (const block of entry.saw) {
      const label = block.type === "text" ? block.role : block.type;
      seen.add(() => h("div.stream", h("h4", label), block.text && textBox(entry, block)));
    }
  }

  /** Results come before the pass that follows them, so either may be first to need the row. */
  #currentRow() {
    if (this.#row) return this.#row;
    const row = (this.#row = {
      heading: h("p.pass", "The next pass has not happened"),
      seen: new PagedList("div.card", 10),
      kept: new PagedList("div.card.calls", 10),
      nothingKept: h("p.muted.nothing", "Nothing stayed in the sandbox."),
    });
    const sides = () => h("div.sides", row.seen.element, row.kept.element);
    row.kept.element.prepend(row.nothingKept);
    this.#passes.add(() => h("section", row.heading, sides()));
    return row;
  }
}

export function savingsInShort({ tokens, direct_tokens, passes, direct_passes }) {
  const share = Math.round(100 * (1 - tokens / Math.max(direct_tokens, 1)));
  const fewer = direct_passes - passes;
  const isLoss = tokens > direct_tokens;
  const difference = isLoss ? `${count(tokens - direct_tokens)} more` : `${share}% fewer`;
  const text = joined(`about ${difference} tokens than direct calls`, fewer && plural(fewer, "pass saved", "passes saved"));
  return h(`span.${isLoss ? "warn" : "good"}`, { title: "Estimated tokens read and written, over all passes" }, text);
}

function tile(title, actual, direct) {
  const bar = (label, value, lane) => {
    const filled = h(`span.bar.${lane}`);
    filled.style.width = `${(100 * value) / Math.max(actual, direct)}%`;
    return [h("span.muted", label), h("span", filled), h("span.figure", count(value))];
  };
  const verdict = `${count(Math.abs(direct - actual))} ${direct >= actual ? "saved" : "more"}`;
  return h(
    "div.card.tile",
    h("h4", title),
    h(`strong.${direct > actual ? "good" : direct < actual ? "warn" : ""}`, verdict),
    h("div.bars", bar("With code", actual, "lane-sandbox"), bar("Direct calls", direct, "lane-end")),
  );
}

function keptResult(entry) {
  const summary = [
    h("span.signature", h("b", entry.name), " ", oneLine(entry.content)),
    h("span.muted", plural(entry.content.length, "char")),
  ];
  return disclosure(".call.traffic", summary, () => h("div.opened", textBox(entry, entry.content, { eager: true })));
}
