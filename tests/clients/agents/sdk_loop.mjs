// The TypeScript SDK, with a loop of one's own.
import Anthropic from "@anthropic-ai/sdk";
import { countStock, description, inputSchema, model, questions, stream } from "./shop.mjs";

const client = new Anthropic();
const request = {
  model,
  max_tokens: 1024,
  messages: [],
  tools: [
    { type: "code_execution_20260120", name: "code_execution" },
    {
      name: "count_stock",
      description,
      input_schema: inputSchema,
      allowed_callers: ["code_execution_20260120"],
    },
  ],
};

async function send(content) {
  request.messages.push({ role: "user", content });
  const response = await (stream
    ? client.messages.stream(request).finalMessage()
    : client.messages.create(request));
  request.messages.push({ role: "assistant", content: response.content });
  request.container = response.container?.id ?? request.container;
  return response;
}

for (const question of questions) {
  let response = await send(question);
  while (response.stop_reason === "tool_use") {
    const results = response.content
      .filter((block) => block.type === "tool_use")
      .map(({ id, input }) => ({ type: "tool_result", tool_use_id: id, content: countStock(input) }));
    response = await send(results);
  }
  console.log(...response.content.flatMap((block) => block.text ?? []));
}
