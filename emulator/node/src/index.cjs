"use strict";

const { Emulator, EmulatorError } = require("./emulator.cjs");
const { beginTest, context, endTest, serviceEnv } = require("./session.cjs");

/** @param {(ptc: InstanceType<typeof Emulator>) => unknown} body */
async function withEmulator(body) {
  const ptc = await beginTest();
  let result;
  try {
    result = await context.run(ptc, body, ptc);
  } catch (error) {
    console.error(await endTest(ptc, { hasFailed: true }).catch(String));
    throw error;
  }
  const complaints = await endTest(ptc, { hasFailed: false });
  if (complaints) throw new Error(complaints);
  return result;
}

module.exports = { Emulator, EmulatorError, serviceEnv, withEmulator };
