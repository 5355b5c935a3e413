import { test } from "ptc-emulator/vitest";
import { expect } from "vitest";

import { ask } from "./agent.js";

test("names the items that have run out", async ({ ptc }) => {
  await ptc.load("scripts/reorder.yaml");
  const stock: Record<string, number> = { nails: 40, glue: 0, saws: 0 };

  expect(await ask("What should we reorder?", (item) => stock[item])).toBe("Reorder glue, saws.");
  expect((await ptc.calls).map((call) => call.input.item)).toEqual(["nails", "glue", "saws"]);
});

test("answers although the API is overloaded at first", async ({ ptc }) => {
  await ptc.script(
    { code: "print(await count_stock({'item': 'glue'}))" },
    { text: "There are {{ stdout | trim }}." },
  );
  await ptc.fault("overloaded");

  expect(await ask("How much glue is left?", () => 5)).toBe("There are 5.");
});
