// The TypeScript SDK's tool runner.
import Anthropic from "@anthropic-ai/sdk";
import { betaTool } from "@anthropic-ai/sdk/helpers/beta/json-schema";
import { countStock, description, inputSchema, model, questions, stream } from "./shop.mjs";

const response = await new Anthropic().beta.messages.toolRunner({
  model,
  max_tokens: 1024,
  tools: [
    { type: "code_execution_20260120", name: "code_execution" },
    betaTool({
      name: "count_stock",
      description,
      inputSchema,
      run: countStock,
      allowed_callers: ["code_execution_20260120"],
    }),
  ],
  messages: [{ role: "user", content: questions[0] }],
  stream,
});
console.log(...response.content.flatMap((block) => block.text ?? []));
