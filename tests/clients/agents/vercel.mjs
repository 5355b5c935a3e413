// The Vercel AI SDK.
import { createAnthropic, forwardAnthropicContainerIdFromLastStep } from "@ai-sdk/anthropic";
import { generateText, isStepCount, jsonSchema, streamText, tool } from "ai";
import * as shop from "./shop.mjs";

// Unlike the official SDKs, this provider expects `/v1` in its base URL.
const anthropic = createAnthropic({ baseURL: `${process.env.ANTHROPIC_BASE_URL}/v1` });
const tools = {
  code_execution: anthropic.tools.codeExecution_20260120(),
  web_search: anthropic.tools.webSearch_20250305(),
  count_stock: tool({
    description: shop.description,
    inputSchema: jsonSchema(shop.inputSchema),
    execute: shop.countStock,
    providerOptions: { anthropic: { allowedCallers: shop.callers } },
  }),
};

const messages = [];
for (const question of shop.questions) {
  messages.push({ role: "user", content: question });
  const result = await (shop.stream ? streamText : generateText)({
    model: anthropic(shop.model),
    providerOptions: { anthropic: { thinking: shop.thinking } },
    tools,
    messages,
    stopWhen: isStepCount(100),
    prepareStep: forwardAnthropicContainerIdFromLastStep,
  });
  shop.require(await result.finishReason, "stop");
  console.log(await result.text);
  messages.push(...(await result.responseMessages));
}
