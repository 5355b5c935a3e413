// For Jest and for node:test. The last test must fail.
const assert = require("node:assert/strict");
const { Anthropic } = require("@anthropic-ai/sdk");

const client = new Anthropic();
const { withEmulator } = require("ptc-emulator");

const test = globalThis.test ?? require("node:test").test;

async function converse(word, steps) {
  await withEmulator(async (ptc) => {
    await ptc.script(...steps);
    const messages = [{ role: "user", content: "Go." }];
    const answer = await client.messages.create({
      model: "claude-sonnet-4-6",
      max_tokens: 9,
      messages,
    });
    assert.equal(answer.content[0].text, word);
  });
}

test("two at once", async () => {
  await Promise.all(["one", "two"].map((word) => converse(word, [{ text: word }])));
});

test("a step is left over", () => converse("one", [{ text: "one" }, { text: "two" }]));
