// The TypeScript SDK's tool runner. With `--search` it never asks for code execution, and has the
// web search that runs code all the same.
import Anthropic from "@anthropic-ai/sdk";
import { betaTool } from "@anthropic-ai/sdk/helpers/beta/json-schema";
import * as shop from "./shop.mjs";

const { description, inputSchema } = shop;
const countStock = betaTool({ name: "count_stock", description, inputSchema, run: shop.countStock });
const tools = process.argv.includes("--search")
  ? [{ type: "web_search_20260209", name: "web_search" }, countStock]
  : [shop.codeExecution, shop.webSearch, { ...countStock, allowed_callers: shop.callers }];

shop.show(
  await new Anthropic().beta.messages.toolRunner({
    model: shop.model,
    max_tokens: 4096,
    thinking: shop.thinking,
    tools,
    messages: [{ role: "user", content: shop.questions[0] }],
    stream: shop.stream,
  }),
);
