// An ordinary agent. The SDK reads ANTHROPIC_BASE_URL and ANTHROPIC_API_KEY by itself.
import Anthropic from "@anthropic-ai/sdk";

const tools: Anthropic.ToolUnion[] = [
  { type: "code_execution_20260120", name: "code_execution" },
  {
    name: "count_stock",
    description: "How many of an item are in stock, as a number.",
    input_schema: { type: "object", properties: { item: { type: "string" } }, required: ["item"] },
    allowed_callers: ["code_execution_20260120"],
  },
];

export async function ask(question: string, countStock: (item: string) => number): Promise<string> {
  const client = new Anthropic();
  const messages: Anthropic.MessageParam[] = [{ role: "user", content: question }];
  let container: string | undefined;

  for (;;) {
    const { content, stop_reason, ...response } = await client.messages.create({
      model: "claude-sonnet-4-6",
      max_tokens: 1024,
      tools,
      messages,
      container,
    });
    if (stop_reason !== "tool_use") {
      return content.flatMap((block) => (block.type === "text" ? block.text : [])).join("");
    }
    const results = content
      .filter((block) => block.type === "tool_use")
      .map((call) => ({
        type: "tool_result" as const,
        tool_use_id: call.id,
        content: String(countStock((call.input as { item: string }).item)),
      }));
    messages.push({ role: "assistant", content }, { role: "user", content: results });
    container = response.container?.id;
  }
}
