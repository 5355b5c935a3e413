// A prompt loop. Ctrl-C ends the turn, and not the chat.
import { createInterface } from "node:readline";
import { ask, type Chat } from "./assistant.js";

const terminal = createInterface({ input: process.stdin, output: process.stdout, prompt: "\n> " });
const show = (text: string) => process.stdout.write(text);
const chat: Chat = { turns: [] };
let turn = new AbortController();
terminal.on("SIGINT", () => turn.abort());

terminal.prompt();
for await (const question of terminal) {
  turn = new AbortController();
  try {
    await ask(chat, question, { show, signal: turn.signal });
  } catch (error) {
    show(turn.signal.aborted ? "Interrupted." : `Sorry: ${error}`);
  }
  show("\n");
  terminal.prompt();
}
