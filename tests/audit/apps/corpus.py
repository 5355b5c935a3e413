"""Builds the applications in this folder, sound or with a mistake, and audits them."""

import json
import re
import shlex
import subprocess
import sys
import tomllib
from dataclasses import dataclass, field
from pathlib import Path

HERE = Path(__file__).parent
NODE_PROJECT = HERE.parents[2] / "emulator/node"  # It has the SDK and the compiler.
CURL = (
    'curl -sN -H "content-type: text/plain" --data-raw "$PTC_MESSAGE" '
    '"http://127.0.0.1:$PORT/chats/$PTC_USER"'
)
DESIGNS = ["", "text", "window direct", "stream", "stream direct text", "log cache"]


@dataclass(frozen=True)
class App:
    name: str
    app: str  # A language, `loop` or `service`, and the words of a design.
    edits: list[list[str]] = field(default_factory=list)

    def __str__(self):
        return self.name

    def write(self, folder):
        """Write the source, in which each edit must match exactly once."""
        language = HERE / self.app.split()[0]
        files = {file.name: file.read_text("utf-8") for file in language.glob("*.[pt][ys]")}
        for old, new in self.edits:
            counts = {name: text.count(old) for name, text in files.items() if old in text}
            assert list(counts.values()) == [1], f"{self}: {old!r} is in {counts}"
            files = {name: text.replace(old, new) for name, text in files.items()}
        for name, text in files.items():
            (folder / name).write_text(text, "utf-8")

    def build(self, folder):
        """The arguments of `ptc-emulator audit` that run it in `folder`."""
        self.write(folder)
        language, kind, *design = self.app.split()
        if language == "python":
            command = [sys.executable, f"{kind}.py", *design]
        else:
            compile_typescript(folder, check_types=not self.edits)
            command = ["node", f"dist/{kind}.js", *design]
        if kind == "loop":
            return ["--chat", "--", *command]
        return ["--serve", shlex.join(command), "--", "sh", "-c", CURL]

    @property
    def few_runs(self):
        """The options of a short audit."""
        return [f"--only={name}" for name in ("outage", "interrupt", "user-returns", "long-chat")]

    def audit(self, folder, *options):
        """The JSON report."""
        audit = [sys.executable, "-m", "ptc_emulator", "audit", "--may-call=*", "--report=a.json"]
        process = subprocess.run(
            [*audit, *options, *self.build(folder)],
            cwd=folder,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
        )
        (folder / "audit.txt").write_text(process.stdout + process.stderr, "utf-8")
        assert process.returncode in (0, 1), process.stdout + process.stderr
        return json.loads((folder / "a.json").read_text("utf-8"))

    def surprise(self, report):
        """What the audit got wrong, if anything."""
        causes = report["causes"]
        return "".join(
            f"\n  {each['status']} {each['runs'][0]}: {each['agent_did']}" for each in causes
        )


@dataclass(frozen=True, kw_only=True)
class Mistake(App):
    report: str
    found_by: list[str]
    saying: str
    warns: bool = False
    held_back: bool = False

    @property
    def few_runs(self):
        return ["--fail-fast", f"--only={self.found_by[0]}"]

    def surprise(self, report):
        statuses = ("failed", "warning") if self.warns else ("failed",)
        is_found = any(
            cause["status"] in statuses
            and set(cause["variations"]) & set(self.found_by)
            and re.search(self.saying, cause["agent_did"])
            for cause in report["causes"]
        )
        return (
            "" if is_found else f"Missed. The audit said: {super().surprise(report) or 'nothing'}"
        )


def compile_typescript(folder, *, check_types):
    if not (NODE_PROJECT / "node_modules").exists():
        subprocess.run(["npm", "ci"], cwd=NODE_PROJECT, check=True, capture_output=True)
    (folder / "node_modules").symlink_to(NODE_PROJECT / "node_modules")
    (folder / "package.json").write_text('{"type": "module"}')
    options = {"module": "nodenext", "outDir": "dist", "strict": True, "types": ["node"]}
    options |= {"skipLibCheck": True, "noCheck": not check_types, "noResolve": not check_types}
    (folder / "tsconfig.json").write_text(json.dumps({"compilerOptions": options}))
    tsc = subprocess.run(["node_modules/.bin/tsc"], cwd=folder, capture_output=True, text=True)
    assert tsc.returncode == 0, tsc.stdout


SOUND = [
    App("-".join(app.split()), app)
    for language in ("python", "typescript")
    for kind in ("loop", "service")
    for app in (f"{language} {kind} {design}" for design in DESIGNS)
]
MISTAKES = [
    Mistake(name, **fields)
    for name, fields in tomllib.loads((HERE / "mistakes.toml").read_text("utf-8")).items()
]
