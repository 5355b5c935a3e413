// What each pass of the model read, beside the results that only its code read.

import { PagedList, disclosure, fill, h } from "./dom.js";
import { count, joined, plural } from "./format.js";
import { tokenCounts } from "./steps.js";
import { oneLine, textBox } from "./text.js";

/** A block that the model read, until it was cleared, summarised, replaced or left out. */
class ReadBlock {
  #badge;

  constructor(entry, excerpt) {
    this.entry = entry;
    this.excerpt = excerpt;
    this.identity = [excerpt.role, excerpt.type, excerpt.call, excerpt.length, excerpt.text].join("\n");
  }

  build() {
    const { entry, excerpt } = this;
    const label = excerpt.type === "text" ? excerpt.role : excerpt.type;
    this.#badge = h("span.badge.warn", this.fate);
    return h("div.stream.read", h("h4", label, " ", this.#badge), excerpt.text && textBox(entry, excerpt));
  }

  leave(fate) {
    this.fate = fate;
    if (this.#badge) this.#badge.textContent = fate;
  }
}

/** The blocks in the context, by their marks. Equal blocks have the same mark. */
class ReadBlocks {
  #byMark = new Map();
  size = 0;

  put(mark, block) {
    if (!this.#byMark.has(mark)) this.#byMark.set(mark, []);
    this.#byMark.get(mark).push(block);
    this.size += 1;
  }

  take(mark) {
    const block = this.#byMark.get(mark)?.shift();
    this.size -= Boolean(block);
    return block;
  }
}

function toolList(tools) {
  const names = tools.map(({ excerpt }) => excerpt.text.split("\n", 1)[0]).join(", ");
  return disclosure(".call.traffic.tools", h("span.signature", h("b", plural(tools.length, "tool")), " ", names), () => {
    const list = new PagedList("div.opened", 20);
    for (const tool of tools) list.add(() => tool.build());
    return list.element;
  });
}

export class ModelContext {
  #comparison = h("div");
  #passes = new PagedList("div", 50);
  #row;
  #blocks = new ReadBlocks();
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
    } else if (entry.kind === "pass" || entry.kind === "compaction" || entry.read.length) {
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
    const name = { pass: `Pass ${this.#number + 1}`, compaction: "Compaction" }[entry.kind] ?? "A pass that wrote nothing";
    this.#number += entry.kind === "pass";
    const blocks = entry.read.flatMap((reading) => this.#apply(reading, entry, name.toLowerCase()));
    const earlier = this.#blocks.size - blocks.filter((block) => !block.fate).length;
    const note = earlier > 0 && `what is new, and ${plural(earlier, "block")} from above`;
    heading.textContent = joined(name, entry.usage && entry.kind !== "response" && tokenCounts(entry.usage), note);
    const tools = blocks.filter((block) => block.excerpt.type === "tool");
    if (tools.length) seen.add(() => toolList(tools));
    for (const block of blocks) if (block.excerpt.type !== "tool") seen.add(() => block.build());
    if (!entry.read.length) seen.add(() => h("p.muted.dropped", "The journal no longer holds what this pass read."));
  }

  /** Follow a change of the context, and give the blocks that are new. */
  #apply({ added, gone }, entry, pass) {
    const leaving = new Map();
    for (const [mark, reason] of gone) {
      const block = this.#blocks.take(mark);
      if (block) leaving.set(block.identity, [...(leaving.get(block.identity) ?? []), { block, reason }]);
    }
    const fresh = [];
    for (const excerpt of added) {
      let block = new ReadBlock(entry, excerpt);
      // An SDK may send a block back in another shape, with the same words.
      const same = leaving.get(block.identity)?.shift();
      if (same) block = same.block;
      else fresh.push(block);
      this.#blocks.put(excerpt.mark, block);
    }
    for (const { block, reason } of [...leaving.values()].flat()) block.leave(`${reason} before ${pass}`);
    return fresh;
  }

  /** Results come before the pass that follows them, so either may be first to need the row. */
  #currentRow() {
    if (this.#row) return this.#row;
    const row = (this.#row = {
      heading: h("p.pass", "The next pass has not happened"),
      seen: new PagedList("div.card", 50),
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
