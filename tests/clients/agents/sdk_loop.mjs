// The TypeScript SDK, with a loop of one's own.
import Anthropic from "@anthropic-ai/sdk";
import * as shop from "./shop.mjs";

const client = new Anthropic();
const request = {
  model: shop.model,
  max_tokens: 4096,
  thinking: shop.thinking,
  messages: [],
  tools: [
    shop.codeExecution,
    shop.webSearch,
    {
      name: "count_stock",
      description: shop.description,
      input_schema: shop.inputSchema,
      allowed_callers: shop.callers,
    },
  ],
};

async function send() {
  const response = await (shop.stream
    ? client.messages.stream(request).finalMessage()
    : client.messages.create(request));
  const { content } = response;
  if (content.length) request.messages.push({ role: "assistant", content });
  request.container = response.container?.id ?? request.container;
  return response;
}

function answer({ id, input }) {
  const result = { type: "tool_result", tool_use_id: id };
  try {
    return { ...result, content: shop.countStock(input) };
  } catch (error) {
    return { ...result, content: error.message, is_error: true };
  }
}

for (const question of shop.questions) {
  request.messages.push({ role: "user", content: question });
  let response = await send();
  while (["tool_use", "pause_turn"].includes(response.stop_reason)) {
    const calls = response.content.filter((block) => block.type === "tool_use");
    if (calls.length) request.messages.push({ role: "user", content: calls.map(answer) });
    response = await send();
  }
  shop.show(response);
}
