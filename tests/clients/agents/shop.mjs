// What the Node agents share: their tools, their questions, and the flag `--stream`.
export const model = "claude-sonnet-4-6";
export const thinking = { type: "adaptive" };
export const stream = process.argv.includes("--stream");
// The second question sends the finished first turn back, which is where histories break.
export const questions = ["How many bolts do we have?", "And nuts?"];

export const codeExecution = { type: "code_execution_20260120", name: "code_execution" };
export const webSearch = { type: "web_search_20250305", name: "web_search" };
export const callers = ["direct", codeExecution.type];

export const description = "How many of an item are in stock.";
export const inputSchema = {
  type: "object",
  properties: { item: { type: "string" } },
  required: ["item"],
};

export function countStock({ item }) {
  if (typeof item !== "string") throw new Error("`item` must be a string.");
  return `${Buffer.from(item).reduce((sum, byte) => sum + byte, 0)} of ${item}`;
}

export function require(reason, finished) {
  if (reason !== finished) throw new Error(`the turn ended with ${reason}`);
}

export function show({ stop_reason, content }) {
  require(stop_reason, "end_turn");
  console.log(content.map((block) => block.text ?? "").join(""));
}
