// Version 6 of the Vercel AI SDK, with web search.
import { createAnthropic } from "@ai-sdk/anthropic";
import { generateText } from "ai";
import { model, questions } from "./shop.mjs";

const anthropic = createAnthropic({ baseURL: `${process.env.ANTHROPIC_BASE_URL}/v1` });
const tools = { web_search: anthropic.tools.webSearch_20260209() };

const messages = [];
for (const question of questions) {
  messages.push({ role: "user", content: question });
  const { text, response } = await generateText({ model: anthropic(model), tools, messages });
  console.log(text);
  messages.push(...response.messages);
}
