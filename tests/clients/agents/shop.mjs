// What the Node agents share: one tool, and a command line of `[--stream] QUESTION...`.
export const model = "claude-sonnet-4-6";
export const stream = process.argv.includes("--stream");
export const questions = process.argv.slice(2).filter((argument) => !argument.startsWith("--"));

export const description = "How many of an item are in stock, as a number.";
export const inputSchema = {
  type: "object",
  properties: { item: { type: "string" } },
  required: ["item"],
};

export function countStock({ item }) {
  return String({ bolts: 400, nuts: 30, washers: 2 }[item]);
}
