// Each of these must fail, but the last.
import { appendFileSync } from "node:fs";
import https from "node:https";
import { test } from "ptc-emulator/vitest";
import { expect } from "vitest";

import { ask, keyless } from "./agent.js";

test("walks away", async ({ ptc }) => {
  appendFileSync("urls", `${ptc.url}\n`);
  await ptc.script({ code: "await lookup({'key': 7})" });
  await ask(keyless);
});

test("wrong answer", async ({ ptc }) => {
  await ptc.script({ text: "Hello." });
  expect(await ask(keyless, "Greet me.")).toBe("Hi.");
});

test("hidden crash", async ({ ptc }) => {
  await ptc.model((seen) => (seen.step === 1 ? { code: "1 / 0" } : { text: "Fine." }));
  await ask(keyless);
});

test("swallowed escape", async ({ ptc: _ }) => {
  await new Promise((done) => https.get("https://api.anthropic.com/v1/models").on("error", done));
});

test("skipped", async ({ ptc, skip }) => {
  await ptc.script({ text: "Never said." });
  skip();
});
