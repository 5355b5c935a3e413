// The Vercel AI SDK.
import { createAnthropic, forwardAnthropicContainerIdFromLastStep } from "@ai-sdk/anthropic";
import { generateText, isStepCount, jsonSchema, streamText, tool } from "ai";
import { countStock, description, inputSchema, model, questions, stream } from "./shop.mjs";

// Unlike the official SDKs, this provider expects `/v1` in its base URL.
const anthropic = createAnthropic({ baseURL: `${process.env.ANTHROPIC_BASE_URL}/v1` });
const tools = {
  code_execution: anthropic.tools.codeExecution_20260120(),
  count_stock: tool({
    description,
    inputSchema: jsonSchema(inputSchema),
    execute: countStock,
    providerOptions: { anthropic: { allowedCallers: ["code_execution_20260120"] } },
  }),
};

const messages = [];
for (const question of questions) {
  messages.push({ role: "user", content: question });
  const result = await (stream ? streamText : generateText)({
    model: anthropic(model),
    tools,
    messages,
    stopWhen: isStepCount(10),
    prepareStep: forwardAnthropicContainerIdFromLastStep,
  });
  console.log(await result.text);
  messages.push(...(await result.responseMessages));
}
