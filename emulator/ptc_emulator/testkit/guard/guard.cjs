// Keeps a Node process away from production.
//
// 1. A request for Claude that goes through `fetch`, as the official SDK's and Vercel's do, is
//    redirected to the emulator, whatever address its client was given.
// 2. Any other request to production is stopped before it is sent, and put into the verdict.
// 3. Each child is guarded too, whatever environment it is given.
//
// A child loads this file through NODE_OPTIONS, and finds its target in PTC_EMULATOR_GUARD. The npm
// package has a copy, and gives it the current test's target. `__init__.py` is its Python twin.
"use strict";

const childProcess = require("node:child_process");
const { syncBuiltinESMExports } = require("node:module");
const net = require("node:net");
const { delimiter } = require("node:path");
const vm = require("node:vm");

const rules = require("./rules.json");

/**
 * @typedef {object} Target The emulator that requests are sent to.
 * @property {string} url
 * @property {string} key
 * @property {boolean} keep_keys Whether a client that already points at `url` keeps its own key.
 * @property {string[]} inherited Each `host:port` that the user's environment sent clients to.
 * @property {Record<string, string>} [our_proxies] The variables that lead to the guard's proxy.
 */

const VARIABLE = "PTC_EMULATOR_GUARD";
const PRODUCTION_HOST = wholly(rules.production_hosts.join("|"));
const NEARBY_HOST = wholly(rules.nearby_hosts);
const CONTAINER_TOOL = new RegExp(rules.container_tools);
const REQUEST_LINE = /^([A-Z]+) (\S+) HTTP\/1\.[01]\r\n/;
const API_PATH = /(\/v1)?\/(messages|models|files|skills)([/?].*)?$/;
const HEAD_BYTES = 8192;
const SOURCES = Symbol.for("ptc-emulator.targets");
const REDIRECTS = Symbol.for("ptc-emulator.redirects");
const DISPATCHERS = [1, 2].map((version) => Symbol.for(`undici.globalDispatcher.${version}`));

/** @type {any} Under Jest, `globalThis` is only the test file's. */
const realGlobal = vm.runInThisContext("globalThis");

/** @param {string} pattern */
function wholly(pattern) {
  return new RegExp(`^(?:${pattern})$`);
}

/** @param {string} url @returns {string} Its `host:port`, or `:` if it has neither. */
function addressOf(url) {
  if (!URL.canParse(url)) return ":";
  const { hostname, port, protocol } = new URL(url);
  return `${hostname.replace(/^\[|\]$/g, "")}:${port || (protocol === "https:" ? 443 : 80)}`;
}

/** @param {string} address */
function hostOf(address) {
  return address.slice(0, address.lastIndexOf(":"));
}

/** @param {Target} target @param {string} host */
function isNearby(target, host) {
  return NEARBY_HOST.test(host) || host === hostOf(addressOf(target.url));
}

/** @param {Target} target @param {string} name */
function isProduction(target, name) {
  const host = name.toLowerCase().replace(/\.$/, "");
  const isGateway = target.inherited.some((address) => hostOf(address) === host);
  return PRODUCTION_HOST.test(host) || (isGateway && !isNearby(target, host));
}

/** Whether a request for Claude misses the emulator. @param {Target} target @param {string} url */
function wouldEscape(target, url) {
  const address = addressOf(url);
  if (address === addressOf(target.url)) return false;
  return target.inherited.includes(address) || !isNearby(target, hostOf(address));
}

/** @returns {Target | undefined} That of the newest source which has one. */
function currentTarget() {
  for (const source of realGlobal[SOURCES]) {
    const target = source();
    if (target) return target;
  }
  return undefined;
}

/** Guards this process while `source` gives a target. @param {() => Target | undefined} source */
function guard(source) {
  if (!realGlobal[SOURCES]) {
    realGlobal[SOURCES] = [];
    watchSockets();
    watchChildren();
    const { fetch } = realGlobal;
    // Node loads its fetch at first use, so most processes never pay for the redirection.
    realGlobal.fetch &&= (/** @type {unknown[]} */ ...args) => {
      redirectFetch();
      return fetch(...args);
    };
  }
  realGlobal[SOURCES].unshift(source);
}

// Redirecting

/** Redirects beneath `fetch`, so that clients which already hold that function are covered too. */
function redirectFetch() {
  void realGlobal.Headers; // This loads fetch, and with it the dispatcher.
  for (const dispatcher of DISPATCHERS.map((name) => realGlobal[name])) {
    if (!dispatcher || dispatcher[REDIRECTS]) continue;
    const { dispatch } = dispatcher;
    dispatcher[REDIRECTS] = true;
    dispatcher.dispatch = (/** @type {any} */ request, /** @type {unknown} */ handler) =>
      dispatch.call(dispatcher, redirected(request), handler);
  }
}

/** @param {{origin: string | URL, path: string, headers?: any}} request */
function redirected(request) {
  const target = currentTarget();
  if (!target) return request;
  /** @type {[string, string][]} */
  const given = Array.isArray(request.headers) ? [] : Object.entries(request.headers ?? {});
  const headers = new Map(given.map(([name, value]) => [name.toLowerCase(), value]));
  if (!headers.has("anthropic-version")) return request;

  const origin = String(request.origin);
  const path = wouldEscape(target, origin) && API_PATH.exec(request.path)?.[0];
  const needsKey = addressOf(origin) === addressOf(target.url) && !target.keep_keys;
  if (!path && !needsKey) return request;

  const sent = rules.credential_headers.map((name) => headers.get(name)?.replace("Bearer ", ""));
  // A test sends an invalid key to get a 401.
  if (!sent.some((key) => rules.invalid_keys.some((invalid) => key?.startsWith(invalid)))) {
    for (const name of rules.credential_headers) headers.delete(name);
    headers.set("x-api-key", target.key);
  }
  const url = path ? new URL(target.url + path) : new URL(request.path, origin);
  const address = { origin: url.origin, path: url.pathname + url.search };
  return { ...request, ...address, headers: Object.fromEntries(headers) };
}

// Stopping

/** Checks writes too, since a connection may be open already, or lead to a proxy. */
function watchSockets() {
  /** @type {any} */
  const sockets = net.Socket.prototype;
  const { connect, write } = sockets;

  sockets.connect = function (/** @type {any[]} */ ...args) {
    const target = currentTarget();
    const [options, name] = args.flat();
    const host = [options?.host, options?.servername, name].find(
      (each) => target && typeof each === "string" && isProduction(target, each),
    );
    if (!target || !host) return connect.apply(this, args);
    this.connecting = true;
    stop(this, target, host);
    return this;
  };

  sockets.write = function (/** @type {any[]} */ ...args) {
    const target = this._isStdio ? undefined : currentTarget();
    const host = target && forbiddenHost(target, args[0], this.encrypted);
    if (!target || !host) return write.apply(this, args);
    stop(this, target, host);
    return true;
  };
}

/**
 * The host, if `data` begins an HTTP request that must not be sent.
 * @param {Target} target @param {any} data @param {boolean} [tls]
 */
function forbiddenHost(target, data, tls) {
  const start =
    typeof data === "string" ? data : data?.latin1Slice?.(0, Math.min(data.length, HEAD_BYTES));
  const line = REQUEST_LINE.exec(start ?? "");
  if (!line) return undefined;
  const [head] = start.split("\r\n\r\n", 1);
  const netloc = line[1] === "CONNECT" ? line[2] : /\r\nhost: *(\S+)/i.exec(head)?.[1];
  const url = `${tls ? "https" : "http"}://${netloc ?? ""}`;
  const host = hostOf(addressOf(url));
  const isForClaude = /\r\nanthropic-version:/i.test(head);
  return isProduction(target, host) || (isForClaude && wouldEscape(target, url)) ? host : undefined;
}

/**
 * Silences the socket, and fails it once the verdict knows, since the program may then exit.
 * @param {net.Socket} socket @param {Target} target @param {string} host
 */
function stop(socket, target, host) {
  const error = new Error(
    `ptc-emulator stopped a request to ${host} before it was sent. ` +
      "Have that client take its address from ANTHROPIC_BASE_URL.",
  );
  socket.write = () => true;
  const http = target.url.startsWith("https:") ? require("node:https") : require("node:http");
  const options = { method: "POST", headers: { "x-api-key": target.key }, agent: false };
  http
    .request(`${target.url}/_emulator/escaped`, options, (response) => response.resume())
    .on("error", () => {}) // The run is over.
    .on("close", () => socket.destroy(error))
    .end(JSON.stringify({ url: host }));
}

// Children

function watchChildren() {
  /** @type {any} */
  const starters = childProcess;
  const { prototype } = starters.ChildProcess;
  const { spawn } = prototype;

  // Every asynchronous way to start a child ends here, with its environment as `NAME=value`s.
  prototype.spawn = function (/** @type {any} */ options) {
    /** @type {string[]} */
    const pairs = options.envPairs ?? [];
    const given = Object.fromEntries(pairs.map((pair) => pair.split(/(?!^)=(.*)/s, 2)));
    const env = guardedEnvironment(given, options.file);
    const envPairs = Object.entries(env).map((pair) => pair.join("="));
    return spawn.call(this, env === given ? options : { ...options, envPairs });
  };

  for (const name of ["spawnSync", "execSync", "execFileSync"]) {
    const start = starters[name];
    starters[name] = (/** @type {string} */ command, /** @type {any[]} */ ...rest) =>
      start(
        command,
        ...rest.map((each) =>
          each?.env ? { ...each, env: guardedEnvironment(each.env, command) } : each,
        ),
      );
  }
  syncBuiltinESMExports();
}

/**
 * The environment with the variables that start the guard, unless its own is empty on purpose.
 * @param {Record<string, string | undefined>} env @param {string} command
 */
function guardedEnvironment(env, command) {
  const target = currentTarget();
  if (!target || env[VARIABLE] === "") return env;
  const folders = env.PYTHONPATH ? env.PYTHONPATH.split(delimiter) : [];
  const options = env.NODE_OPTIONS ?? "";
  const preload = `--require ${JSON.stringify(__filename)}`;
  const hasProxy = Object.keys(env).some((name) => /^https?_proxy$/i.test(name));
  const keep_keys = target !== givenTarget || target.keep_keys;
  return {
    ...env,
    ...(hasProxy || CONTAINER_TOOL.test(command) ? {} : target.our_proxies),
    [VARIABLE]: env[VARIABLE] ?? JSON.stringify({ ...target, keep_keys }),
    PYTHONPATH: [__dirname, ...folders.filter((each) => each !== __dirname)].join(delimiter),
    NODE_OPTIONS: options.includes(preload) ? options : `${options} ${preload}`.trimStart(),
  };
}

/** @type {Target | undefined} What the parent process has asked for. */
const givenTarget = process.env[VARIABLE] ? JSON.parse(process.env[VARIABLE]) : undefined;
if (givenTarget) guard(() => givenTarget);

module.exports = {
  VARIABLE,
  addressOf,
  givenTarget,
  guard,
  realGlobal,
  redirectFetch,
  rules,
  wholly,
};
