// A client of the control API. index.d.cts says what each member does.
"use strict";

const fs = require("node:fs");
const http = require("node:http");
const https = require("node:https");
const path = require("node:path");
const { randomBytes } = require("node:crypto");
const { createInterface } = require("node:readline");
const { text } = require("node:stream/consumers");
const { fileURLToPath } = require("node:url");

const { rules } = require("../generated/guard/guard.cjs");

/** @import * as types from "./index.cjs" with { "resolution-mode": "require" } */

const SCRIPT_FILE = /\.(ya?ml|(?<!\.schema\.)json)$/i;

class EmulatorError extends Error {
  name = "EmulatorError";
}

function newKey() {
  return (
    process.env.PTC_EMULATOR_CLIENT_KEY?.trim() || `ptc-test-${randomBytes(8).toString("hex")}`
  );
}

/** @implements {types.Emulator} */
class Emulator {
  /** @type {Set<string>} */
  expected = new Set();

  /** @param {string} url @param {{api_key?: string}} [options] */
  constructor(url, { api_key = newKey() } = {}) {
    this.url = url.replace(/\/+$/, "");
    this.api_key = api_key;
  }

  /** @returns {Record<string, string>} */
  get env() {
    const addresses = Object.entries(rules.address_variables);
    return Object.fromEntries([
      ...addresses.map(([name, ending]) => [name, this.url + ending]),
      ...rules.key_variables.map((name) => [name, this.api_key]),
    ]);
  }

  // Arranging

  /** @param {any[]} steps */
  async script(...steps) {
    await this.#send(
      "POST",
      "scripts",
      steps.length === 1 && steps[0]?.steps ? steps[0] : { steps },
    );
  }

  /** @param {string | URL} place */
  async load(place, { optional = false } = {}) {
    const files = scriptFiles(typeof place === "string" ? place : fileURLToPath(place)).map(
      (name) => ({ name, content: fs.readFileSync(name, "base64") }),
    );
    if (files.length === 0 && optional) return;
    if (files.length === 0) throw new EmulatorError(`${place}: holds no script`);
    await this.#send("POST", `script_files?optional=${optional}`, { files });
  }

  /** @param {types.ModelFunction} play */
  async model(play) {
    const questions = await this.#request("POST", "model");
    questions.socket.unref();
    const lines = createInterface({ input: questions });
    lines.on("error", () => {}); // The server has stopped.
    lines.on("line", async (line) => {
      const { question, variables } = JSON.parse(line);
      const route = `model/${question}`;
      try {
        await this.#send("POST", route, await answer(play, variables));
      } catch (error) {
        const reason = String(/** @type {Error} */ (error)?.stack ?? error);
        await this.#send("POST", route, { error: reason }).catch(() => {});
      }
    });
  }

  /** @param {string} type @param {object} [options] */
  async fault(type, options) {
    await this.#send("POST", "faults", { ...options, type });
  }

  /** @param {number} seconds */
  async advance(seconds) {
    await this.#send("POST", "clock", { advance_seconds: seconds });
  }

  /** @param {number} seed */
  async seed(seed) {
    await this.#send("POST", "seed", { seed });
  }

  /** @param {(string | types.Concerning)[]} args */
  expect(...args) {
    const { tool, rule } = args.find((each) => typeof each !== "string") ?? {};
    if (tool && rule) throw new TypeError("a problem concerns a tool or a rule, never both");
    for (const kind of args.filter((each) => typeof each === "string")) {
      this.expected.add(tool || rule ? `${kind}:${tool || rule}` : kind);
    }
  }

  async reset() {
    this.expected.clear();
    await this.#send("POST", "reset");
  }

  // Asserting

  get calls() {
    return this.#read("calls", ({ calls }) => calls);
  }

  get executions() {
    return this.#read("executions", ({ executions }) => executions);
  }

  get stdout() {
    return this.#read("executions", ({ stdout }) => stdout);
  }

  get usage() {
    return this.#read("usage", (usage) => usage);
  }

  get model_saw() {
    return this.#read("model_saw", ({ texts }) => texts.join("\n"));
  }

  get requests() {
    return this.#read("requests", ({ requests, dropped }) => {
      if (dropped) throw new EmulatorError(`the oldest ${dropped} requests were dropped for room.`);
      return requests;
    });
  }

  journal({ raw = false } = {}) {
    return this.#read(`journal?raw=${raw}`, ({ entries }) => entries);
  }

  timeline() {
    return this.#read("timeline", ({ timeline }) => timeline);
  }

  health() {
    return this.#send("GET", "health");
  }

  /** @param {{everywhere?: boolean, expected?: Iterable<string>}} [options] */
  verify({ everywhere = false, expected = [] } = {}) {
    const query = new URLSearchParams({ everywhere: String(everywhere) });
    for (const each of expected) query.append("expect", each);
    return this.#send("GET", `verify?${query}`);
  }

  async check() {
    const { complaints } = await this.verify({ expected: this.expected });
    if (complaints.length > 0) throw new Error(complaints.join("\n"));
  }

  /**
   * Part of a route's answer. The promise refuses to be searched, since without `await`,
   * `expect(ptc.model_saw).not.toContain(secret)` would always pass.
   * @param {string} route @param {(answer: any) => any} part
   */
  #read(route, part) {
    const get = () => {
      throw new TypeError("This is a promise: put `await` before it.");
    };
    const promise = this.#send("GET", route).then(part);
    return Object.defineProperties(promise, { length: { get }, [Symbol.iterator]: { get } });
  }

  /** @param {string} method @param {string} route @param {unknown} [body] */
  async #send(method, route, body) {
    return JSON.parse(await text(await this.#request(method, route, body)));
  }

  /**
   * Sends with `node:http`, since tests often replace `fetch`.
   * @param {string} method @param {string} route @param {unknown} [body]
   */
  async #request(method, route, body) {
    const content = JSON.stringify(body);
    const options = { method, headers: { "x-api-key": this.api_key }, agent: false };
    /** @type {http.IncomingMessage} */
    const response = await new Promise((resolve, reject) => {
      (this.url.startsWith("https:") ? https : http)
        .request(`${this.url}/_emulator/${route}`, options, resolve)
        .on("error", ({ message }) => {
          reject(new EmulatorError(`no emulator answers at ${this.url}: ${message}`));
        })
        .end(content);
    });
    if (response.statusCode === 200) return response;
    const refusal = await text(response);
    const isJson = response.headers["content-type"]?.includes("json");
    throw new EmulatorError(
      (isJson && JSON.parse(refusal).error?.message) ||
        `no emulator answers at ${this.url}: status ${response.statusCode}`,
    );
  }
}

/** The file, or the scripts in and below the folder. @param {string} place @returns {string[]} */
function scriptFiles(place) {
  if (!fs.existsSync(place)) throw new EmulatorError(`${place}: no such file or folder`);
  if (!fs.statSync(place).isDirectory()) return [place];
  return fs
    .readdirSync(place)
    .filter((name) => !name.startsWith("."))
    .sort()
    .map((name) => path.join(place, name))
    .filter((each) => SCRIPT_FILE.test(each) || fs.lstatSync(each).isDirectory())
    .flatMap(scriptFiles);
}

/**
 * The function's step, and which failures it has read, since those are no surprise to the test.
 * @param {types.ModelFunction} play @param {types.ModelInput} variables
 */
async function answer(play, variables) {
  let read_failure = false;
  const read = new Set();
  const results = [...variables.results];
  for (const [index, result] of variables.results.entries()) {
    const note = () => read.add(index);
    if (typeof result === "object" && result) {
      results[index] = watched(result, note);
    } else {
      Object.defineProperty(results, index, { get: () => note() && result });
    }
  }
  const seen = watched({ ...variables, results }, () => {
    read_failure = true;
  });
  const step = JSON.parse(JSON.stringify((await play(seen)) ?? null));
  return { step, read_failure, read_results: [...read] };
}

/**
 * Calls `note` when a field that shows a failure is read. A `return_code` of 0 shows nothing.
 * @template {object} T @param {T} object @param {() => void} note
 */
function watched(object, note) {
  return new Proxy(object, {
    get(target, name) {
      const value = Reflect.get(target, name);
      if (name === "stderr" || (name === "return_code" && value) || "error_code" in target) note();
      return value;
    },
  });
}

module.exports = { Emulator, EmulatorError, newKey };
