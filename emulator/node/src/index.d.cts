import type { Fault, Script, Step } from "../generated/script.cjs";

export type { Fault, Script, Step };

/**
 * Runs a test, under any runner, with an empty emulator that its clients reach. It fails if the
 * verdict has a problem, and prints the timeline whenever it fails.
 */
export function withEmulator<T>(test: (ptc: Emulator) => T): Promise<Awaited<T>>;

/** The whole environment for a child process that serves this file's tests, one at a time. */
export function serviceEnv(): Promise<Record<string, string>>;

/** The server did not start, or the control API refused something. */
export class EmulatorError extends Error {}

/** One workspace of a running server. Its members have the names of the Python fixture's. */
export class Emulator {
  /** Without `api_key`, the workspace is a new one. */
  constructor(url: string, options?: { api_key?: string });

  readonly url: string;
  readonly api_key: string;
  /** The variables that point an unchanged agent here. */
  readonly env: Record<string, string>;

  /** Posts a script of these steps. */
  script(...steps: Step[]): Promise<void>;
  /** Posts a whole script, which may have such fields as `name` and `match`. */
  script(script: Script): Promise<void>;
  /** Posts the scripts in a file or a folder. `optional` ones rank last, and may go unused. */
  load(path: string | URL, options?: { optional?: boolean }): Promise<void>;
  /** Lets a function play Claude. */
  model(play: ModelFunction): Promise<void>;
  /** Has the API answer in this way at the next chance. It takes the audit's ids too. */
  fault(type: Fault["type"] | `${string}@${number}`, options?: Omit<Fault, "type">): Promise<void>;
  /** Moves the workspace's clock. Whatever expires has done so when this resolves. */
  advance(seconds: number): Promise<void>;
  /** Makes ids repeatable, until the next reset. */
  seed(seed: number): Promise<void>;
  /** Says that problems of these kinds are the point of the test, which then requires them. */
  expect(...kinds: string[]): void;
  /** Likewise, but other problems of the same kinds still fail the test. */
  expect(...kinds: [...string[], Concerning]): void;
  /** Forgets scripts, containers, files, faults and the journal. */
  reset(): Promise<void>;

  /** Calls of the agent's tools, by code or by the model, in order. */
  readonly calls: Promise<Call[]>;
  /** Each finished run of Python or bash. */
  readonly executions: Promise<Execution[]>;
  /** Everything that code has printed. */
  readonly stdout: Promise<string>;
  /** The tokens of all responses so far. */
  readonly usage: Promise<Usage>;
  /** All the text that reached the model. Results of calls from code never do. */
  readonly model_saw: Promise<string>;
  /** Each request that has arrived, refused ones too, in order. */
  readonly requests: Promise<ApiRequest[]>;
  /** Every entry still kept. With `raw`, requests and responses come with their traffic. */
  journal(options?: { raw?: boolean }): Promise<({ kind: string } & Json)[]>;
  /** The conversation, as text. */
  timeline(): Promise<string>;
  health(): Promise<{ status: string; sandbox: string }>;
  /** The verdict on this workspace, or on all of the server's. `expected` excuses problems. */
  verify(options?: { everywhere?: boolean; expected?: Iterable<string> }): Promise<Verdict>;
  /** Rejects unless the problems are exactly the expected ones. */
  check(): Promise<void>;
}

// biome-ignore lint/suspicious/noExplicitAny: tests reach into these values without checking them.
type Json = Record<string, any>;

export type ModelFunction = (seen: ModelInput) => Step | Promise<Step>;

/** What a script's templates would see. The last three are missing until code has run. */
export interface ModelInput {
  /** Which pass of the conversation this is, from 1. */
  step: number;
  user: string;
  attempt: number;
  results: (string | Json)[];
  stdout?: string;
  stderr?: string;
  return_code?: number;
}

export interface Concerning {
  tool?: string;
  rule?: string;
}

export interface Call {
  id: string;
  name: string;
  input: Json;
  from_code: boolean;
  /** Null until it is answered. */
  result: string | null;
  is_error: boolean;
}

export interface Execution {
  id: string;
  tool: string;
  code: string;
  stdout: string;
  stderr: string;
  return_code: number;
  /** File ids by name. */
  files: Record<string, string>;
}

export interface ApiRequest {
  method: string;
  path: string;
  /** In lower case, without credentials. */
  headers: Record<string, string>;
  body: Json[string];
}

export interface Usage {
  input_tokens: number;
  output_tokens: number;
  cache_creation_input_tokens: number;
  cache_read_input_tokens: number;
}

export interface Notice {
  kind: string;
  message: string;
  conversation: string | null;
  tool: string | null;
}

export interface Problem extends Notice {
  rule: string | null;
  /** Whether an expectation excuses it. */
  expected: boolean;
}

export interface Verdict {
  ok: boolean;
  requests: number;
  problems: Problem[];
  notices: Notice[];
  usage: Usage;
  /** What a test should fail with. */
  complaints: string[];
}
