import { afterAll, test as base, beforeEach } from "vitest";

import { beginTest, context, endTest, protectBetweenTests } from "./session.cjs";

/** @import { TestContext } from "vitest" */

/** @type {WeakSet<object>} The tests that have the fixture. */
const ours = new WeakSet();

/** @param {TestContext} _ @param {(ptc: unknown) => Promise<void>} use */
async function fixture({ task }, use) {
  const ptc = await beginTest();
  ours.add(task);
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
}

export const test = base.extend({ ptc: [fixture, { auto: true }] });
export { test as it };

// The file that imports this is protected from now on, but for tests made with Vitest's own `test`.
// So the server also starts outside any test's time limit. If it can't, the file fails.
await protectBetweenTests(true);
afterAll(() => protectBetweenTests(false));
beforeEach(async ({ task }) => {
  if (ours.has(task)) return undefined;
  await protectBetweenTests(false);
  return () => protectBetweenTests(true);
});
