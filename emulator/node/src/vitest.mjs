import { test as base } from "vitest";

import { serverUrl } from "./server.cjs";
import { beginTest, context, endTest } from "./session.cjs";

// Start the server now, outside any test's time limit. If it fails, each test says why.
await serverUrl().catch(() => {});

export const test = base.extend({
  /** @param {import("vitest").TestContext} _ @param {(ptc: unknown) => Promise<void>} use */
  ptc: async ({ task }, use) => {
    const ptc = await beginTest();
    // A fixture can't wrap the test in an async context, so the test enters it by taking `ptc`.
    // That is how the requests of concurrent tests are told apart.
    Object.defineProperty(task.context, "ptc", {
      configurable: true,
      enumerable: true,
      set() {},
      get() {
        context.enterWith(ptc);
        return ptc;
      },
    });
    await use(ptc);

    const failure = task.result?.state === "fail" ? task.result.errors?.at(-1) : undefined;
    const account = await endTest(ptc, { hasFailed: failure !== undefined });
    if (failure) {
      // Reporters print either the message or the stack, which begins with it.
      const message = `${failure.message}\n\n${account}`;
      failure.stack = failure.stack?.replace(failure.message, () => message);
      failure.message = message;
    } else if (account && task.result?.state === "pass") {
      throw new Error(account);
    }
  },
});

export { test as it };
