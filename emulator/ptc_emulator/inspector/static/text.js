// Text of any length, shown a piece at a time.

import { paintColours, paintOutput, withoutEscapes } from "./ansi.js";
import { download, path, request } from "./api.js";
import { fill, h, reporting } from "./dom.js";
import { count } from "./format.js";

const PIECE = 20_000;
const decoder = new TextDecoder("utf-8", { ignoreBOM: true });
const JSON_TOKEN = /("(?:[^"\\\n]|\\.)*"?)(:)?|-?\b\d[\d.e+-]*|\b(?:true|false|null)\b/g;

/** A box that starts with an excerpt of an entry's text, and fetches the rest when asked to. */
export function textBox(entry, excerpt, { style = "", json = false, eager = false } = {}) {
  const route = path(entry.workspace, "entries", entry.seq, excerpt.path);
  const paint = json ? paintJson : style === "output" ? paintOutput : paintColours;
  const text = h(`pre.${style}`, excerpt.tokens ? numbered(excerpt.tokens) : paint(excerpt.text));
  if (!excerpt.cut) return h("div.text", text);

  let whole;
  let shown = 0; // The excerpt is painted again, as its cut may split a string or a colour.
  const showMore = async () => {
    whole ??= decoder.decode(await (await request(route)).arrayBuffer());
    if (!shown && excerpt.tokens) shown = excerpt.text.length;
    if (!shown) text.replaceChildren();
    // Never between the halves of a surrogate pair.
    const end = shown + PIECE + (whole.codePointAt(shown + PIECE - 1) > 0xffff ? 1 : 0);
    text.append(...paint(whole.slice(shown, end)));
    shown = end;
    footer.hidden = shown >= whole.length;
    extent.textContent = `${count(shown)} of ${count(whole.length)} characters`;
  };
  const extent = h("span.muted", excerpt.length && `${count(excerpt.length)} characters in all`);
  const save = () => download(route, `${entry.kind}-${entry.seq}.txt`);
  const footer = h(
    "footer",
    { hidden: eager },
    h("button.more", { onclick: reporting(showMore) }, "Show more"),
    h("button.more", { onclick: reporting(save) }, "Download"),
    extent,
  );
  if (eager) showMore().catch((error) => fill(text, h("span.muted", error.message)));
  return h("div.text", text, footer);
}

/** JSON that was indented, or any other text, on one line. */
export const oneLine = (excerpt) => withoutEscapes(excerpt.text).replace(/\n\s*/g, " ") + (excerpt.cut ? "…" : "");

function numbered(tokens) {
  const lines = [h("span.line")];
  for (const [style, text] of tokens) {
    for (const piece of text.split(/(?<=\n)/)) {
      lines.at(-1).append(style ? h(`span.${style}`, piece) : piece);
      if (piece.endsWith("\n")) lines.push(h("span.line"));
    }
  }
  return lines.filter((line) => line.hasChildNodes());
}

function paintJson(raw) {
  const text = withoutEscapes(raw); // It may only have looked like JSON.
  const nodes = [];
  let end = 0;
  for (const match of text.matchAll(JSON_TOKEN)) {
    const style = match[2] ? "name" : match[1] ? "string" : "number";
    nodes.push(text.slice(end, match.index), h(`span.${style}`, match[0]));
    end = match.index + match[0].length;
  }
  return [...nodes, text.slice(end)];
}
