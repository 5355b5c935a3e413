// ptc-emulator run --scripts scripts -- npm test
import assert from "node:assert/strict";
import { test } from "node:test";

import { ask } from "./agent.js";

assert.ok(process.env.ANTHROPIC_BASE_URL, "Run these tests under `ptc-emulator run`.");

test("names the items that have run out", async () => {
  const stock: Record<string, number> = { nails: 40, glue: 0, saws: 0 };
  assert.equal(await ask("What should we reorder?", (item) => stock[item]), "Reorder glue, saws.");
});

test("asks about every item, and finds full shelves", async () => {
  const asked: string[] = [];
  const answer = await ask("What should we reorder?", (item) => {
    asked.push(item);
    return 5;
  });
  assert.equal(answer, "Reorder nothing.");
  assert.deepEqual(asked, ["nails", "glue", "saws"]);
});
