import { execFile, spawn } from "node:child_process";
import { appendFileSync } from "node:fs";
import { text as readText } from "node:stream/consumers";
import { promisify } from "node:util";
import { anthropic } from "@ai-sdk/anthropic";
import Anthropic from "@anthropic-ai/sdk";
import { generateText } from "ai";
import { beforeAll, describe, expect, test as plainTest } from "vitest";

import { ask, hardCoded, keyless, vercel } from "./agent.js";

const { test } = await import("ptc-emulator/vitest"); // After the clients have been built.

beforeAll(async () => {
  expect(process.env.ANTHROPIC_API_KEY).toMatch("ptc-test-");
  await expect(ask(hardCoded)).rejects.toThrow("422"); // No script has been posted.
});

test("every client reaches the emulator", async ({ ptc }) => {
  appendFileSync("urls", `${ptc.url}\n`);
  await ptc.script({ text: "Hi." });
  for (const client of [keyless, hardCoded, new Anthropic()]) expect(await ask(client)).toBe("Hi.");
  for (const provider of [vercel, anthropic]) {
    const { text } = await generateText({ model: provider("claude-sonnet-4-6"), prompt: "Go." });
    expect(text).toBe("Hi.");
  }
  await expect(ask(new Anthropic({ apiKey: "invalid" }))).rejects.toThrow("401");
  expect((await fetch("http://weather.example")).status).toBe(418);
});

describe("so does a child with an address of its own", async () => {
  const { serviceEnv } = await import("ptc-emulator");
  const env = await serviceEnv();
  const code = `
    const { Anthropic } = require("@anthropic-ai/sdk");
    const messages = [{ role: "user", content: "?" }];
    new Anthropic({ apiKey: "real", baseURL: "https://api.anthropic.com" }).messages
      .create({ model: "claude-sonnet-4-6", max_tokens: 9, messages })
      .then(({ content }) => console.log(content[0].text));`;

  test("with the test's environment, or a service's", async ({ ptc }) => {
    await ptc.script({ text: "Hi." });
    expect((await promisify(execFile)(process.execPath, ["-e", code])).stdout).toBe("Hi.\n");
    expect(await readText(spawn(process.execPath, ["-e", code], { env }).stdout)).toBe("Hi.\n");
  });
});

test("it has the Python fixture's names", async ({ ptc }) => {
  await ptc.seed(7);
  await ptc.load("scripts");
  await ptc.fault("overloaded", { times: 1 });
  expect(await ask(hardCoded, "A secret")).toBe("42");
  await ptc.advance(1);
  expect(await ptc.stdout).toBe("42\n");
  expect(await ptc.executions).toMatchObject([{ code: "print(6 * 7)", return_code: 0 }]);
  expect(await ptc.requests).toHaveLength(2);
  expect(await ptc.model_saw).toContain("A secret");
  expect(() => expect(ptc.model_saw).not.toContain("A secret")).toThrow("await");
  expect((await ptc.usage).output_tokens).toBeGreaterThan(0);
  expect((await ptc.journal()).map(({ kind }) => kind)).toContain("fault");
  expect(await ptc.verify()).toMatchObject({ ok: true, requests: 2 });

  await ptc.reset();
  await ptc.script({ match: { user: "Go" }, steps: [{ code: "await lookup({})" }] });
  ptc.expect("unanswered_call", { tool: "lookup" });
  await ask(keyless);
  expect(await ptc.calls).toMatchObject([{ name: "lookup", result: null }]);
  // @ts-expect-error: the types come from the script schema.
  await expect(ptc.script({ txet: "Hi." })).rejects.toThrow("txet");
});

test("a function plays Claude, and may read a failure", async ({ ptc }) => {
  await ptc.model(async (seen) =>
    seen.step === 1 ? { code: "1 / 0" } : { text: `Status ${seen.return_code}.` },
  );
  expect(await ask(keyless)).toBe("Status 1.");
});

describe.concurrent("concurrent tests that share a client", () => {
  const words = ["one", "two", "three"];
  let arrived = 0;

  test.for(words)("%s", async (word, { ptc }) => {
    await ptc.script({ text: word });
    arrived++;
    await expect.poll(() => arrived, { timeout: 30_000 }).toBe(words.length);
    expect([await ask(keyless), await ask(new Anthropic())]).toEqual([word, word]);
    expect(await ptc.requests).toHaveLength(2);
  });
});

plainTest("a test of Vitest's own keeps its environment", () => {
  expect(process.env.ANTHROPIC_API_KEY).toBeUndefined();
});
