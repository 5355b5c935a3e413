// A service that stores each user's chat as JSON. With `stream`, it replies in events.
// A user who leaves ends their turn.
import { createServer } from "node:http";
import { text } from "node:stream/consumers";
import { ask, design, type Chat, type Screen } from "./assistant.js";

const stored = new Map<string, string>();
const busy = new Set<string>();

async function takeTurn(user: string, message: string, screen: Screen) {
  if (busy.has(user)) throw new Error("Wait for the last answer.");
  const chat: Chat = JSON.parse(stored.get(user) ?? '{"turns": []}');
  busy.add(user);
  try {
    await ask(chat, message, screen);
  } finally {
    stored.set(user, JSON.stringify(chat));
    busy.delete(user);
  }
}

createServer(async (request, response) => {
  const user = request.url!.replace("/chats/", "");
  const left = new AbortController();
  response.on("close", () => left.abort());
  const send = (event: object) => response.write(`data: ${JSON.stringify(event)}\n\n`);
  let reply = "";
  const show = (text: string) => (design.has("stream") ? send({ text }) : (reply += text));
  try {
    await takeTurn(user, await text(request), { show, signal: left.signal });
    if (!design.has("stream")) response.write(JSON.stringify({ reply }));
  } catch (error) {
    if (design.has("stream")) send({ error: String(error) });
    else response.writeHead(502).write(JSON.stringify({ error: String(error) }));
  }
  response.end();
}).listen(Number(process.env.PORT), "127.0.0.1");
