"""`Emulator`: a client of the control API."""

import os
import secrets
import weakref
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from ptc_emulator.journal.lines import timeline
from ptc_emulator.journal.records import Call, Execution, Problem, ProblemKind, Request, Verdict
from ptc_emulator.testkit.control import FunctionRunner, ModelFunction, NoAnswer, send
from ptc_emulator.testkit.environment import addresses_and_keys
from ptc_emulator.testkit.expectations import checked_expectation, complaints
from ptc_emulator.testkit.process import EmulatorError, Option, ServerProcess, as_arguments

if TYPE_CHECKING:
    import anthropic


Json = dict[str, Any]

ELSEWHERE = (
    "The agent may be talking to something else: check that it takes its base URL from "
    "ANTHROPIC_BASE_URL, or give it `ptc.url`."
)


class Emulator:
    """One workspace of a server: one at `url`, or else one that `with` starts and stops.

    `options` are those of `ptc-emulator serve`: `container_ttl=5` is `--container-ttl 5`.
    """

    def __init__(
        self,
        url: str | None = None,
        *,
        api_key: str | None = None,
        args: Sequence[str] = (),
        **options: Option,
    ) -> None:
        if url and (args or options):
            raise TypeError("server options have no effect on a server that is already running")
        inherited = None if url else os.environ.get("PTC_EMULATOR_CLIENT_KEY")
        required_key = str(options.get("client_key") or inherited or "").strip()
        self.api_key = api_key or required_key or f"ptc-test-{secrets.token_hex(8)}"
        self.expected: set[str] = set()
        self._url = url.rstrip("/") if url else None
        self._arguments = [*as_arguments(options), *args]
        self._show_log = options.get("log") in ("text", "json")
        self._script_owners: dict[str, Path] = {}
        self._accepted: list[Json] = []
        self._function: FunctionRunner | None = None
        self._process: ServerProcess | None = None
        self._clients: weakref.WeakSet[anthropic.Anthropic] = weakref.WeakSet()

    def __enter__(self) -> Self:
        self.launch()
        if self._process:
            try:
                self._url = self._process.url
            except BaseException:
                self._process = None  # It has stopped itself.
                raise
        return self

    def launch(self) -> None:
        """Begin to start the server, and leave it to `with` to wait for it."""
        if self._url is None and self._process is None:
            self._process = ServerProcess(self._arguments, show_log=self._show_log)

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        """Close connections, and stop the server if this object started it."""
        if self._function:
            self._function.stop()
        for client in list(self._clients):
            client.close()
        if self._process:
            self._process.stop()
            self._process = self._url = None

    # Connecting an agent

    @property
    def url(self) -> str:
        if self._url is None:
            raise EmulatorError("no server is running. Use `with Emulator() as emulator:`.")
        return self._url

    @property
    def env(self) -> dict[str, str]:
        """The variables that point an unchanged agent here."""
        return addresses_and_keys(self.url, self.api_key)

    def client(self, **options: Any) -> "anthropic.Anthropic":
        import anthropic

        client = anthropic.Anthropic(**self._client_options(anthropic.DefaultHttpxClient, options))
        self._clients.add(client)
        return client

    def async_client(self, **options: Any) -> "anthropic.AsyncAnthropic":
        import anthropic

        return anthropic.AsyncAnthropic(
            **self._client_options(anthropic.DefaultAsyncHttpxClient, options)
        )

    # Arranging

    def script(self, *steps: Mapping[str, Any], **fields: Any) -> None:
        """Post a script of these steps. Its other `fields` are such as `name` and `match`."""
        self._send("POST", "scripts", {**fields, "steps": steps})

    def load(self, path: str | os.PathLike[str], *, optional: bool = False) -> None:
        """Post the scripts in a file or a folder. `optional` ones rank last, and may go unused."""
        from ptc_emulator.scripts.loading import ScriptError, load_file, script_files

        try:
            files = script_files(Path(path))
            scripts = [script for file in files for script in load_file(file, self._script_owners)]
        except ScriptError as error:
            raise EmulatorError(str(error)) from None
        if not scripts:
            raise EmulatorError(f"{path}: holds no script")
        self._send("POST", f"scripts?optional={optional}", [script.as_json() for script in scripts])

    def model(self, function: ModelFunction) -> None:
        """Let a function play Claude. It gets what templates see, and returns a step."""
        if not callable(function):
            raise TypeError(f"the model must be a function, not {function!r}")
        try:
            self._function = FunctionRunner(function, f"{self.url}/_emulator/model", self.api_key)
        except NoAnswer as error:
            raise EmulatorError(f"no emulator answers at {self.url}: {error}") from None

    def fault(self, type: str, **options: Any) -> None:  # noqa: A002 - the field's name
        """Make something go wrong at the next chance."""
        self._send("POST", "faults", {"type": type, **options})

    def advance(self, seconds: float) -> None:
        """Move the workspace's clock. Whatever expires has done so when this returns."""
        self._send("POST", "clock", {"advance_seconds": seconds})

    def seed(self, seed: int) -> None:
        """Make ids repeatable, until the next reset."""
        self._send("POST", "seed", {"seed": seed})

    def expect(self, *kinds: ProblemKind, tool: str | None = None, rule: str | None = None) -> None:
        """Say that these problems are the point of the test, so that `check` requires them.

        With `tool` or `rule`, other problems of the same kind still fail it.
        """
        if tool and rule:
            raise TypeError("a problem concerns a tool or a rule, never both")
        suffix = f":{tool or rule}" if tool or rule else ""
        self.expected.update(checked_expectation(kind + suffix) for kind in kinds)

    def reset(self) -> None:
        """Forget scripts, containers, files, faults and the journal."""
        self.expected.clear()
        self._script_owners.clear()
        self._accepted.clear()
        self._send("POST", "reset")

    # Asserting

    @property
    def calls(self) -> list[Call]:
        """Calls of the agent's tools, by code or by the model, in order."""
        entries = self._whole_journal()
        results = {entry["id"]: entry for entry in entries if entry["kind"] == "result"}
        return [
            Call(
                id=entry["id"],
                name=entry["name"],
                input=entry["input"],
                from_code=entry["execution"] is not None,
                result=results.get(entry["id"], {}).get("content"),
                is_error=results.get(entry["id"], {}).get("is_error", False),
            )
            for entry in entries
            if entry["kind"] == "call" and entry["runs_on"] == "client"
        ]

    @property
    def executions(self) -> list[Execution]:
        return [
            Execution(
                **{
                    name: entry[name]
                    for name in ("id", "tool", "code", "stdout", "stderr", "return_code")
                },
                files={file["filename"]: file["id"] for file in entry["files"]},
            )
            for entry in self._whole_journal()
            if entry["kind"] == "execution"
        ]

    @property
    def stdout(self) -> str:
        """Everything that code has printed."""
        return "".join(execution.stdout for execution in self.executions)

    @property
    def model_saw(self) -> str:
        """All the text that reached the model. Results of calls from code never do."""
        return "\n".join(self._send("GET", "model_saw")["texts"])

    @property
    def requests(self) -> list[Request]:
        """Each request that has arrived, refused ones too, in order."""
        answer = self._send("GET", "requests")
        if answer["dropped"]:
            raise EmulatorError(f"the oldest {answer['dropped']} requests were dropped for room.")
        return [Request(**each) for each in answer["requests"]]

    def journal(self, *, raw: bool = False) -> list[Json]:
        """Every entry still kept. With `raw`, requests and responses come with their traffic."""
        return list(self._send("GET", f"journal?raw={raw}")["entries"])

    def timeline(self) -> str:
        return timeline(self.journal())

    def health(self) -> Json:
        return self._send("GET", "health")

    def verify(self, *, everywhere: bool = False) -> Verdict:
        """The problems in this workspace, or in all of the server's."""
        verdict = self._send("GET", f"verify?everywhere={everywhere}")
        problems = (Problem(**each) for each in verdict["problems"])
        standing = [each for each in problems if each.drift not in self._accepted]
        return Verdict(standing, verdict["requests"])

    def accept_output(self, *paths: Path, everywhere: bool = False) -> list[Problem]:
        """Write new output into the `expect` of the loaded files, and of those at `paths`.

        Gives the `output_drift` problems that this has ended.
        """
        from ptc_emulator.scripts.accepting import accept_output
        from ptc_emulator.scripts.loading import ScriptError

        problems = self.verify(everywhere=everywhere).problems
        if not (drifts := [each.drift for each in problems if each.drift]):
            return []
        try:
            self._accepted += accept_output([*paths, *self._script_owners.values()], drifts)
        except (ScriptError, OSError) as error:
            raise EmulatorError(f"can't accept the new output: {error}") from None
        return [each for each in problems if each.drift in self._accepted]

    def check(self) -> None:
        """Raise `AssertionError` unless the problems are exactly the expected ones."""
        __tracebackhide__ = True
        verdict = self.verify()
        if not (found := complaints(verdict, self.expected)):
            return
        if verdict.problems and not verdict.requests:
            found = [
                f"A script or fault was posted, but no request reached {self.url}. {ELSEWHERE}"
            ]
        raise AssertionError("\n".join(found))

    def _whole_journal(self) -> list[Json]:
        journal = self._send("GET", "journal")
        if journal["dropped"]:  # An assertion on part of it could pass for the wrong reason.
            raise EmulatorError(f"the journal is incomplete: {'; '.join(journal['limits_hit'])}")
        return list(journal["entries"])

    def _client_options(self, http_client: type, options: Json) -> Json:
        if "http_client" not in options:
            # Plain HTTP needs no certificates, which take longer to load than a test takes to run.
            verify = self.url.startswith("https:")
            options["http_client"] = http_client(trust_env=False, verify=verify)
        return {"base_url": self.url, "api_key": self.api_key, **options}

    def _send(self, method: str, route: str, body: object = None) -> Json:
        __tracebackhide__ = True
        try:
            return send(method, f"{self.url}/_emulator/{route}", self.api_key, body)
        except NoAnswer as error:
            cause = (self._process and self._process.cause_of_death()) or error
            raise EmulatorError(f"no emulator answers at {self.url}: {cause}") from None
