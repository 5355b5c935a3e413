// Puts a message together from server-sent events.
import type Anthropic from "@anthropic-ai/sdk";

export async function readStream(response: Response, show: (text: string) => void) {
  let message: any;
  let json = "";
  for await (const event of events(response)) {
    const block = message?.content[event.index];
    const { delta } = event;
    if (event.type === "message_start") message = event.message;
    else if (event.type === "content_block_start") message.content.push(event.content_block);
    else if (event.type === "message_delta") Object.assign(message, delta);
    else if (event.type === "message_stop") return message as Anthropic.Message;
    else if (event.type === "error") throw new Error(JSON.stringify(event.error));
    else if (event.type === "content_block_stop") {
      if (json) block.input = parseInput(json);
      json = "";
    } else if (delta?.type === "input_json_delta") json += delta.partial_json;
    else if (delta?.type === "citations_delta") (block.citations ??= []).push(delta.citation);
    else if (delta) {
      const field = delta.type.replace("_delta", "");
      block[field] += delta[field];
      if (field === "text") show(delta.text);
    }
  }
  throw new Error("The stream ended early.");
}

function parseInput(json: string) {
  try {
    return JSON.parse(json);
  } catch {
    return {}; // The stop reason will say that it was cut.
  }
}

async function* events(response: Response) {
  const decoder = new TextDecoder();
  let rest = "";
  for await (const chunk of response.body as any) {
    const lines = (rest + decoder.decode(chunk, { stream: true })).split("\n");
    rest = lines.pop()!;
    for (const line of lines) if (line.startsWith("data:")) yield JSON.parse(line.slice(5));
  }
}
