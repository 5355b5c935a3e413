import type { TestAPI } from "vitest";

import type { Emulator } from "./index.cjs";

/**
 * Vitest's `test`, with a `ptc` fixture: an empty emulator that the test's clients reach.
 * Its verdict can fail the test.
 */
export const test: TestAPI<{ ptc: Emulator }>;
export { test as it };
