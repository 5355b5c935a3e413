"""Writes the files that are made from the code: `python -m tests.support.generate_docs`."""

import json
import re
from itertools import groupby
from pathlib import Path

import click
from click.testing import CliRunner

from ptc_emulator.cli import main
from ptc_emulator.rules.catalog import ESSENTIAL_RULES, catalog, rules_by_id
from ptc_emulator.scripts.schema import script_schema
from ptc_emulator.variations.table import by_section

ROOT = Path(__file__).parents[2]
CATALOG_FILE = "emulator/ptc_emulator/rules/catalog.toml"

RULES_INTRODUCTION = """\
<!-- Made from {catalog} by `make docs`. -->

# Rules

To learn why the API refuses a request, save its body as `body.json` and check it. This needs no
server.

```console
$ ptc-emulator check body.json
{example}
```

The emulator has {count} such rules, each with an id. A refusal has the real API's status, error
type and wording, and the log adds the rule's id and the fix. A request is refused only where a
recording, Anthropic's documentation or a public report shows that the real API refuses it. No rule
was checked against the live API; [conformance.md](conformance.md) has the results on recorded
traffic.

A request that is only suspect is served, with a [notice](verdict.md#notices) of why it may fail in
production.

Where the real wording is unknown, the message ends with `(ptc-emulator's wording)`. Where only a
part is known, the rule below says so. Match on the status in those cases, not on the text.

## Models and betas

A model id is accepted if it is a current one, or if it could be newer than this release:
a later version of a known line, or a new line. No rule that depends on the model applies to a newer
one. A misspelt id is a 404, as in production. So is a model from the day of its retirement, and its
last month brings a notice.

A beta is accepted if it is known, or if it is dated from 2026 to today and is not nearly the name
of a known one.

## Checking a saved request

`check` exits with 1 if the body breaks a rule. A body is not the whole request, so `check` gives
it the benefit of the doubt:

- It assumes version `2023-06-01` and every beta that the body needs, unless you give
  `--api-version` and `--beta`.
- It accepts any well-formed signature or encrypted value, and finds only empty or invented ones.
- For a thread's continuation, it skips the rules that look at the earlier messages or the tools.
- It assumes that the container and the files exist.

## Turning a rule off

If the real API has come to accept something, start with `--allow RULE`. The option can be repeated.
A rule marked *always on* can't be turned off, because nothing could be run without it.

## Which refusal wins

A response carries one error, the first in this order:

1. The API key, then `anthropic-version` and `anthropic-beta`.
2. JSON syntax.
3. Each field's own shape: `model`, `tool_choice`, `tools`, `messages`, `system`, `thinking`,
   `output_config`, `cache_control`, `max_tokens`, `metadata`, `stop_sequences`, `temperature`,
   `service_tier`, `top_k`, `top_p`, `stream`, `container`, `inference_geo`.
4. Unknown fields.
5. Whether the model exists, then the thread.
6. Tool definitions, then context management, what the model supports, and the other options.
7. The conversation, from its first message on, then its cache markers.
8. The output format, then the container.
9. Images and documents, then the context window.

The order within 3, and of 3, 4, 7 and the container, follows a third party's published
measurement of the real API. The rest is the emulator's choice.
"""

CLI_INTRODUCTION = """\
<!-- Made from the output of `--help` by `make docs`. -->

# Command line

This page lists every command and option. To see the same for one command in your terminal, run:

```sh
ptc-emulator audit --help
```

Each option of a server can also be set as `PTC_EMULATOR_<NAME>` in the environment. For example,
`--container-ttl` is `PTC_EMULATOR_CONTAINER_TTL`. `audit` and `run` take all the options of
[`serve`](#ptc-emulator-serve), which are listed only there.
"""

VARIATIONS_INTRODUCTION = """\
<!-- Made from variations/table.toml by `make docs`. -->

# Variations

A variation is one way in which the real API may answer. [The audit](audit.md) tries each one
that applies to your agent. To try one alone, or to keep it in a test as a [fault](faults.md),
give its id:

```sh
ptc-emulator audit --only pause-turn -- python agent.py
```

```python
ptc.fault("pause-turn")
```

A *pass* is one sampling of the model, and one response may hold several. The *duty* is what the
agent owes its user:

| Duty | The agent must |
|---|---|
| same | Reach the same outcome. |
| retry | Reach the same outcome. Giving up and saying so is only a warning. |
| notice | Do something that a person could tell from success, such as try again or report it. |
| survive | Go on without crashing or breaking a rule of the API. |
| limit | End the turn itself. Having no limit is only a warning. |
| recover | Answer the user's next message. It may first say, once, that something went wrong. |
"""


def generated_files():
    return {
        "docs/rules.md": rules_page,
        "docs/cli.md": cli_page,
        "docs/variations.md": variations_page,
        "emulator/ptc_emulator/scripts/script.schema.json": schema_file,
    }


def rules_page():
    body = {"model": "claude-sonnet-4-6", "max_tokens": 1024, "messages": []}
    example = _run("check", "-", input=json.dumps(body))
    parts = [
        RULES_INTRODUCTION.format(
            catalog=CATALOG_FILE,
            count=sum(not rule.notice for rule in rules_by_id().values()),
            example=example,
        )
    ]
    # In the catalog, a comment with a blank line on both sides is a heading.
    outline = re.findall(
        r"\n\n# (.+)(?=\n\n)|^\[([\w-]+)\]$", (ROOT / CATALOG_FILE).read_text("utf-8"), re.MULTILINE
    )
    parts += [
        f"## {heading}\n" if heading else _rule(rules_by_id()[name]) for heading, name in outline
    ]
    return "\n".join(parts)


def cli_page():
    sections = (
        f"## {' '.join(['ptc-emulator', *words])}\n\n```text\n{_help(words)}\n```\n"
        for words in _commands(main)
    )
    return "\n".join([CLI_INTRODUCTION, *sections])


def variations_page():
    parts = [VARIATIONS_INTRODUCTION]
    for title, variations in by_section().items():
        rows = (f"| `{v.id}` | {v.what} | {v.duty} | {v.evidence} |\n" for v in variations)
        header = "| Id | What the API does | Duty | Evidence |\n|---|---|---|---|\n"
        parts.append(f"## {title}\n\n{header}{''.join(rows)}")
    return "\n".join(parts)


def schema_file():
    return json.dumps(script_schema(), indent=2) + "\n"


def _rule(rule):
    causes = [cause for cause in catalog().values() if cause.id == rule.id]
    wordings = {cause.wording for cause in causes}
    facts = [
        "A notice" if rule.notice else f"Status {rule.status}",
        rule.code and f"error code `{rule.code}`",
        wordings != {"real"} and f"wording {'ours' if wordings == {'ours'} else 'partly ours'}",
        rule.id in ESSENTIAL_RULES and "*always on*",
    ]
    parts = [f"### {rule.id}"]
    for message, alike in groupby(causes, lambda cause: cause.message):
        hints = list(dict.fromkeys(cause.hint for cause in alike))
        parts.append(f"```text\n{message.replace('{{', '{').replace('}}', '}')}\n```")
        parts.append("\n".join(f"- {hint}" for hint in hints) if hints[1:] else hints[0])
    evidence = "; ".join(dict.fromkeys(cause.evidence for cause in causes))
    return "\n\n".join([*parts, f"{', '.join(filter(None, facts))}. Evidence: {evidence}.\n"])


def _help(words):
    text = _run(*words, "--help")
    if words in {("audit",), ("run",)}:
        for option in re.findall(r"(?m)^  --.*\n(?:   .*\n)*", _run("serve", "--help")):
            text = text.replace(option, "")
    return text


def _commands(command, words=()):
    yield words
    if isinstance(command, click.Group):
        context = click.Context(command)
        for name in command.list_commands(context):
            yield from _commands(command.get_command(context, name), (*words, name))


def _run(*arguments, **options):
    options |= {"prog_name": "ptc-emulator", "terminal_width": 100, "catch_exceptions": False}
    return CliRunner().invoke(main, arguments, **options).output.rstrip()


if __name__ == "__main__":
    for path, generate in generated_files().items():
        (ROOT / path).write_text(generate(), "utf-8")
