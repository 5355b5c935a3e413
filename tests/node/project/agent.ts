// Clients that are built at import, before any variable is set.
import { createAnthropic } from "@ai-sdk/anthropic";
import Anthropic from "@anthropic-ai/sdk";

export const keyless = new Anthropic({ maxRetries: 0 });
export const hardCoded = new Anthropic({
  apiKey: "real",
  baseURL: "https://gateway.example/claude",
});
export const vercel = createAnthropic({ apiKey: "real", baseURL: "https://api.anthropic.com/v1" });

export async function ask(client: Anthropic, content = "Go.") {
  const response = await client.messages.create({
    model: "claude-sonnet-4-6",
    max_tokens: 99,
    tools: [
      { type: "code_execution_20260120", name: "code_execution" },
      {
        name: "lookup",
        input_schema: { type: "object" },
        allowed_callers: ["code_execution_20260120"],
      },
    ],
    messages: [{ role: "user", content }],
  });
  return response.content.flatMap((block) => (block.type === "text" ? block.text : [])).join("");
}
