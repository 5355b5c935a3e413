// The assistant of ../python/assistant.py, with the same designs. It reads streams by itself.
import Anthropic from "@anthropic-ai/sdk";
import { readStream } from "./stream.js";

type Turn = Anthropic.MessageParam[];
export type Chat = { turns: Turn[]; container?: string };
export type Screen = { show: (text: string) => void; signal: AbortSignal };

export const design = new Set(process.argv.slice(2));
const client = new Anthropic();
const code = { type: "code_execution_20260120", name: "code_execution" } as const;
const search = { type: "web_search_20250305", name: "web_search" } as const;
const rules = "Check the stock before you order anything, and never order too many. ".repeat(200);
const mostRequests = 100;

const functions: Record<string, (input: any) => string> = {
  place_order: ({ item }) => `Ordered ${item.trim()}.`,
  list_items: () => "bolts, nuts",
};

function declared(name: string, description: string, ...required: string[]): Anthropic.Tool {
  const properties = Object.fromEntries(required.map((each) => [each, { type: "string" }]));
  return {
    name,
    description,
    input_schema: { type: "object", properties, required },
    allowed_callers: design.has("direct") ? ["direct"] : ["direct", code.type],
  };
}

const tools = [
  declared("place_order", "Order one of an item.", "item"),
  declared("list_items", "The items that the shop sells."),
  design.has("direct") ? search : code,
];

/** Shows the answer. Only a turn that has finished joins the chat. */
export async function ask(chat: Chat, question: string, screen: Screen) {
  let turn: Turn = [{ role: "user", content: question }];
  let answer: string;
  try {
    answer = await finish(chat, turn, screen);
  } catch (error) {
    chat.container = undefined; // Its code may be waiting for a result.
    throw error;
  }
  if (design.has("text")) turn = answer ? [turn[0], { role: "assistant", content: answer }] : [];
  chat.turns.push(turn);
  if (!answer) screen.show("Claude had nothing to add.");
  else if (!design.has("stream")) screen.show(answer);
}

async function finish(chat: Chat, turn: Turn, screen: Screen) {
  for (let requests = 0; requests < mostRequests; requests++) {
    const { content, container, stop_reason } = await send(chat, turn, screen);
    if (design.has("log")) console.error(JSON.stringify({ time: Date.now(), stop_reason }));
    chat.container = container?.id ?? chat.container;
    if (content.length) turn.push({ role: "assistant", content });
    const calls = content.filter((block) => block.type === "tool_use");
    if (stop_reason === "tool_use") {
      turn.push({ role: "user", content: calls.map(resultOf) });
    } else if (stop_reason === "end_turn") {
      return content.map((block) => (block.type === "text" ? block.text : "")).join("");
    } else if (stop_reason !== "pause_turn") {
      throw new Error(`Claude could not finish (${stop_reason}).`);
    }
  }
  throw new Error("That took too many steps.");
}

function resultOf({ id, name, input }: Anthropic.ToolUseBlock): Anthropic.ToolResultBlockParam {
  const result = { type: "tool_result", tool_use_id: id } as const;
  try {
    return { ...result, content: functions[name](input) };
  } catch (error) {
    return { ...result, content: String(error), is_error: true };
  }
}

async function send(chat: Chat, turn: Turn, screen: Screen) {
  try {
    return await post(request(chat, turn), screen);
  } catch (error) {
    const hasExpired = String(error).includes("not_found_error");
    if (!(hasExpired && chat.container && turn.length === 1)) throw error;
  }
  chat.container = undefined;
  return post(request(chat, turn), screen);
}

function request(chat: Chat, turn: Turn): Anthropic.MessageCreateParamsNonStreaming {
  const turns = design.has("window") ? chat.turns.slice(-2) : chat.turns;
  const messages = [...turns.flat(), ...turn];
  return {
    model: "claude-sonnet-4-6",
    max_tokens: 4096,
    thinking: { type: "adaptive" },
    system: design.has("cache")
      ? [{ type: "text", text: rules, cache_control: { type: "ephemeral" } }]
      : "You work in a shop.",
    tools,
    messages,
    container: chat.container,
  };
}

async function post(fields: Anthropic.MessageCreateParamsNonStreaming, { show, signal }: Screen) {
  if (!design.has("stream")) return client.messages.create(fields, { signal });
  const request = client.messages.create({ ...fields, stream: true }, { signal });
  return readStream(await request.asResponse(), show);
}
