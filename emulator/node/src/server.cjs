// One server for a whole test run, however many worker processes it has.
//
// The first worker to need it runs this file as a program, the keeper. That starts the server,
// tells its URL to whoever connects to a local socket, and stops it when the test runner has ended.
"use strict";

const fs = require("node:fs");
const net = require("node:net");
const os = require("node:os");
const path = require("node:path");
const { spawn } = require("node:child_process");
const { createHash } = require("node:crypto");
const { once } = require("node:events");
const { createInterface } = require("node:readline");
const { text } = require("node:stream/consumers");
const { setTimeout: sleep } = require("node:timers/promises");

const { VARIABLE, givenTarget } = require("../generated/guard/guard.cjs");
const { EmulatorError } = require("./emulator.cjs");

const SERVE = ["serve", "--until-stdin-closes", "--port=0", "--log=none"];
const NOT_INSTALLED =
  "The `ptc-emulator` command is not on PATH. Install that Python package, or set " +
  "PTC_EMULATOR_URL to a server that is already running.";
const POLL_MILLISECONDS = 25;
const MOST_POLLS = 1200;

/** @type {Promise<string> | undefined} */
let ownServer;

/** The URL of PTC_EMULATOR_URL's server, of that of `ptc-emulator run`, or else of our own. */
async function serverUrl() {
  const url = process.env.PTC_EMULATOR_URL || givenTarget?.url;
  if (url) return url;
  ownServer ??= askKeeper();
  return ownServer;
}

async function askKeeper() {
  const isWorker = process.send !== undefined || process.env.NODE_TEST_CONTEXT !== undefined;
  const runner = isWorker ? process.ppid : process.pid;
  const address = keeperAddress(runner);
  for (let polls = 0; polls < MOST_POLLS; polls++) {
    const answer = await text(net.connect(address)).catch(() => "");
    if (answer && (await isOurs(address))) {
      const { url, error } = JSON.parse(answer);
      if (error) throw new EmulatorError(`ptc-emulator did not start. ${error}`);
      return String(url);
    }
    if (polls === 0) {
      const env = { ...process.env, NODE_OPTIONS: "", [VARIABLE]: "" };
      const words = [__filename, address, String(runner)];
      spawn(process.execPath, words, {
        env,
        detached: true,
        stdio: "ignore",
        windowsHide: true,
      }).unref();
    }
    await sleep(POLL_MILLISECONDS);
  }
  throw new EmulatorError(`ptc-emulator did not start. Nothing of ours answers at ${address}.`);
}

/** Workers with other options get another server. @param {number} runner */
function keeperAddress(runner) {
  const options = Object.entries(process.env).filter(([name]) => name.startsWith("PTC_EMULATOR_"));
  const run = JSON.stringify([runner, process.cwd(), options.sort()]);
  const name = `ptc-emulator-${createHash("sha256").update(run).digest("hex").slice(0, 16)}`;
  return process.platform === "win32" ? `\\\\.\\pipe\\${name}` : path.join(os.tmpdir(), name);
}

/** Other users can write to the temporary folder too. @param {string} address */
async function isOurs(address) {
  // Not `statSync`: after that has met a socket, Node's next import follows no symbolic link.
  return !process.getuid || (await fs.promises.stat(address)).uid === process.getuid();
}

// The keeper

/** @param {string} address @param {number} runner */
async function keep(address, runner) {
  const listener = net.createServer();
  try {
    await once(listener.listen(address), "listening");
  } catch {
    const isAnswered = await once(net.connect(address), "connect").catch(() => false);
    if (isAnswered) process.exit(); // Another worker was quicker.
    fs.rmSync(address, { force: true }); // A keeper that was killed has left it.
    await once(listener.listen(address), "listening");
  }
  const outcome = startServer();
  listener.on("connection", async (worker) => {
    worker.on("error", () => {}).end(JSON.stringify(await outcome));
  });
  while (isAlive(runner)) await sleep(8 * POLL_MILLISECONDS);
  listener.close();
  process.exit(); // This closes the server's standard input, which stops it.
}

/** @returns {Promise<{url: string} | {error: string}>} */
function startServer() {
  const server = spawn("ptc-emulator", SERVE, { windowsHide: true });
  let errors = "";
  server.stderr.on("data", (chunk) => {
    errors = (errors + chunk).slice(-4000);
  });
  return new Promise((resolve) => {
    server.on("error", () => resolve({ error: NOT_INSTALLED }));
    server.on("close", () =>
      resolve({
        error: errors.replace(/^(Usage: .*?)?Error: /s, "").trim() || "It gave no reason.",
      }),
    );
    createInterface({ input: server.stdout }).once("line", (line) => {
      const url = /http:\/\/\S+/.exec(line)?.[0];
      resolve(url ? { url } : { error: line });
    });
  });
}

/** @param {number} pid */
function isAlive(pid) {
  try {
    return process.kill(pid, 0);
  } catch {
    return false;
  }
}

if (require.main === module) keep(process.argv[2], Number(process.argv[3]));

module.exports = { serverUrl };
