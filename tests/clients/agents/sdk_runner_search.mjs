// The TypeScript SDK's tool runner, with web search and an ordinary tool. It never asks for PTC.
import Anthropic from "@anthropic-ai/sdk";
import { betaTool } from "@anthropic-ai/sdk/helpers/beta/json-schema";
import { countStock, description, inputSchema, model, questions } from "./shop.mjs";

const response = await new Anthropic().beta.messages.toolRunner({
  model,
  max_tokens: 1024,
  tools: [
    { type: "web_search_20260209", name: "web_search" },
    betaTool({ name: "count_stock", description, inputSchema, run: countStock }),
  ],
  messages: [{ role: "user", content: questions[0] }],
});
console.log(...response.content.flatMap((block) => block.text ?? []));
