// What happens around each test, under any runner: it gets a workspace, its clients are sent there,
// and the verdict is read when it ends.
"use strict";

const path = require("node:path");
const { AsyncLocalStorage } = require("node:async_hooks");

const {
  VARIABLE,
  addressOf,
  guard,
  realGlobal,
  redirectFetch,
  rules,
  wholly,
} = require("../generated/guard/guard.cjs");
const { Emulator, newKey } = require("./emulator.cjs");
const { serverUrl } = require("./server.cjs");

const SDK = "@anthropic-ai/sdk";
const GUARD_FILE = require.resolve("../generated/guard/guard.cjs");
const ANY_ADDRESS = wholly(rules.any_address_variable);
const REMOVED = wholly(rules.removed_variables);

/** @type {AsyncLocalStorage<TestEmulator>} The test that the running code stems from. */
const context = new AsyncLocalStorage();
/** @type {Set<TestEmulator>} */
const running = new Set();
/** @type {Set<string>} Each `host:port` that the user's environment has sent clients to. */
const inherited = new Set();
/** Tests that run one at a time all have this key, so a service that they share can have it too. */
const usualKey = newKey();
/** @type {Map<string, string | undefined>} The user's variables that ours replace. */
const usersVariables = new Map();
/** @type {Promise<void> | undefined} */
let prepared;
/** @type {TestEmulator | undefined} Where hooks such as `beforeAll` are sent, if anywhere. */
let betweenTests;

/** The workspace of one test. */
class TestEmulator extends Emulator {
  /** @override */
  get env() {
    return { ...super.env, [VARIABLE]: JSON.stringify(this.target({ keep_keys: true })) };
  }

  /** @param {{keep_keys: boolean}} options */
  target({ keep_keys }) {
    return { url: this.url, key: this.api_key, keep_keys, inherited: [...inherited] };
  }
}

/** Gives a test an empty workspace, and keeps it away from production. */
async function beginTest() {
  prepared ??= prepare();
  const [url] = await Promise.all([serverUrl(), prepared]);
  const isTaken = [...running].some((other) => other.api_key === usualKey);
  const ptc = new TestEmulator(url, { api_key: isTaken ? newKey() : usualKey });
  if (isTaken && ptc.api_key === usualKey) {
    throw new Error(
      "With PTC_EMULATOR_CLIENT_KEY there is one workspace, so tests can't be concurrent.",
    );
  }
  running.add(ptc);
  try {
    await ptc.reset();
    await ptc.journal(); // From its first use, a workspace notes other keys' requests.
  } catch (error) {
    running.delete(ptc);
    throw error;
  }
  updateVariables(ptc);
  return ptc;
}

/**
 * Reads the verdict, prints its notices and frees the workspace.
 * @param {TestEmulator} ptc
 * @param {{hasFailed: boolean}} test
 * @returns {Promise<string>} What may explain its failure, or else why it must fail, if it must.
 */
async function endTest(ptc, { hasFailed }) {
  try {
    const verdict = await ptc.verify({ expected: ptc.expected });
    for (const { kind, message } of verdict.notices) {
      console.warn(`ptc-emulator notice: ${kind}: ${message}`);
    }
    if (verdict.ok && !hasFailed) return "";
    const timeline = verdict.requests && `ptc-emulator timeline\n${await ptc.timeline()}`;
    const parts = hasFailed
      ? [timeline, ...verdict.causes]
      : [verdict.complaints.join("\n"), timeline];
    return parts.filter(Boolean).join("\n\n");
  } finally {
    await ptc.reset().catch(() => {}); // The next test to need the server will say so.
    running.delete(ptc);
    updateVariables([...running][0] ?? betweenTests);
  }
}

/** Switches the guard and the variables for what runs outside tests. @param {boolean} isOn */
async function protectBetweenTests(isOn) {
  prepared ??= prepare();
  await prepared;
  betweenTests = isOn ? new TestEmulator(await serverUrl(), { api_key: usualKey }) : undefined;
  if (running.size === 0) updateVariables(betweenTests);
}

/** Points the variables at a workspace, or gives the user's back. @param {TestEmulator} [ptc] */
function updateVariables(ptc) {
  if (!ptc) {
    for (const [name, value] of usersVariables) setVariable(name, value);
    usersVariables.clear();
    return;
  }
  for (const [name, value] of Object.entries(changesFor(ptc))) {
    if (!usersVariables.has(name)) usersVariables.set(name, process.env[name]);
    setVariable(name, value);
  }
  redirectFetch();
}

/** The environment for a service that outlives one test. */
async function serviceEnv() {
  const ptc = new TestEmulator(await serverUrl(), { api_key: usualKey });
  const variables = Object.entries({ ...process.env, ...changesFor(ptc) });
  return Object.fromEntries(variables.filter(([, value]) => value !== undefined));
}

/**
 * The test's own context decides. Code that stems from no running test, such as a server that was
 * started for all of them, belongs to the only one there is. Among several, its key decides.
 */
function currentTarget() {
  const own = context.getStore();
  if (own && (running.has(own) || running.size === 0)) return own.target({ keep_keys: false });
  if (running.size <= 1) return ([...running][0] ?? betweenTests)?.target({ keep_keys: false });
  return { ...[...running][0].target({ keep_keys: true }), key: "ptc-test-unknown" };
}

async function prepare() {
  guard(currentTarget);
  // A client that was built at import may have found no key. It would refuse to send anything.
  const copies = [await import(SDK).catch(() => {})];
  try {
    if (!copies[0] || require.cache[require.resolve(SDK)]) copies.push(require(SDK));
  } catch {
    // The SDK is not installed.
  }
  for (const client of copies.map((sdk) => sdk?.BaseAnthropic?.prototype).filter(Boolean)) {
    const { validateHeaders } = client;
    client.validateHeaders = function (/** @type {unknown[]} */ ...args) {
      if (!currentTarget()) validateHeaders.apply(this, args);
    };
  }
}

/** @param {TestEmulator} ptc @returns {Record<string, string | undefined>} */
function changesFor(ptc) {
  const { env } = process;
  /** @type {Record<string, string | undefined>} */
  const changes = {};
  for (const [name, value] of Object.entries(rules.placeholder_variables)) {
    changes[name] = env[name] ?? value;
  }
  for (const [name, value] of Object.entries(env)) {
    if (REMOVED.test(name)) changes[name] = undefined;
    if (rules.key_variables_if_set.includes(name)) changes[name] = ptc.api_key;
    if (ANY_ADDRESS.test(name)) {
      changes[name] = ptc.url;
      if (value && addressOf(value) !== addressOf(ptc.url)) inherited.add(addressOf(value));
    }
  }
  const direct = env.no_proxy ?? env.NO_PROXY;
  const exempt = direct === "*" ? direct : listOf(",", direct, new URL(ptc.url).hostname);
  const preload = `--require ${JSON.stringify(GUARD_FILE)}`;
  return {
    ...changes,
    ...ptc.env,
    ANTHROPIC_CUSTOM_HEADERS: env.ANTHROPIC_CUSTOM_HEADERS?.split("\n")
      .filter((line) => !rules.credential_headers.includes(line.split(":")[0].trim().toLowerCase()))
      .join("\n"),
    no_proxy: exempt,
    NO_PROXY: exempt,
    NODE_OPTIONS: `${env.NODE_OPTIONS?.replace(` ${preload}`, "") ?? ""} ${preload}`,
    PYTHONPATH: listOf(path.delimiter, path.dirname(GUARD_FILE), env.PYTHONPATH),
  };
}

/** The entries as a list, with none twice. @param {string} separator @param {unknown[]} entries */
function listOf(separator, ...entries) {
  const all = entries.filter(Boolean).join(separator).split(separator);
  return [...new Set(all)].join(separator);
}

/** @param {string} name @param {string | undefined} value */
function setVariable(name, value) {
  // Jest gives each test file a copy of `process`, but children inherit from the real one.
  for (const { env } of [process, realGlobal.process]) {
    if (value === undefined) delete env[name];
    else env[name] = value;
  }
}

module.exports = { beginTest, context, endTest, protectBetweenTests, serviceEnv };
