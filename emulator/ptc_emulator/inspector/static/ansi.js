// Output that was meant for a terminal: its colours are kept, and its other codes left out.

import { h } from "./dom.js";

// A control sequence, an operating system command such as a link, or any shorter escape.
const ESCAPE = /\x1b(?:\[([0-?]*)[ -/]*([@-~]|$)|\][^\x07\x1b\n]*(?:\x07|\x1b\\)?|[ -/]*[0-~]?)/g;
const COLOURS = ["muted", "bad", "good", "warn", "model", "model", "name", ""];

export const withoutEscapes = (text) => text.replace(ESCAPE, "");

export const paintOutput = (text) => paintColours(text.split("\n").map(lastDrawn).join("\n"));

export function paintColours(text) {
  const style = { colour: "", weight: "" };
  const nodes = [];
  let end = 0;
  const write = (piece) =>
    piece && nodes.push(style.colour || style.weight ? h(`span.${style.colour}.${style.weight}`, piece) : piece);
  for (const match of text.matchAll(ESCAPE)) {
    write(text.slice(end, match.index));
    end = match.index + match[0].length;
    if (match[2] === "m") restyle(style, match[1].split(";").map(Number));
  }
  write(text.slice(end));
  return nodes;
}

/** A progress bar draws its line again after each carriage return. */
const lastDrawn = (line) => line.split("\r").findLast(withoutEscapes) ?? line;

function restyle(style, codes) {
  while (codes.length) {
    const code = codes.shift();
    if (code === 0 || code === 38 || code === 39) style.colour = "";
    if (code === 0 || code === 1 || code === 22) style.weight = code === 1 ? "bold" : "";
    if ((code >= 30 && code <= 37) || (code >= 90 && code <= 97)) style.colour = COLOURS[code % 10];
    // The 256 and the true colours may be unreadable in one of our themes, so they are skipped.
    if (code === 38 || code === 48) codes.splice(0, codes[0] === 5 ? 2 : 4);
  }
}
