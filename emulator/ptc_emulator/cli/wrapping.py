"""What `run` and `audit` share: each starts a server, and runs a user's command against it."""

from collections.abc import Collection
from typing import Any

import click

NO_REQUEST = (
    "no request arrived. The command may be talking to something else: "
    "check that it takes its base URL from ANTHROPIC_BASE_URL."
)

_AS_TYPED = "ptc_emulator.as_typed"


class WrapsCommand(click.Command):
    """Its last argument is `words`, the user's command."""

    def __init__(self, *arguments: Any, **attributes: Any) -> None:
        attributes["context_settings"] = {
            "allow_interspersed_args": False,
            "default_map": {"port": 0},
        }
        super().__init__(*arguments, **attributes)

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        ctx.meta[_AS_TYPED] = list(args)
        return super().parse_args(ctx, args)


def options_as_typed(without: Collection[str] = ()) -> list[str]:
    """The server is another process, so it gets its options as they were typed."""
    context = click.get_current_context()
    flags = {
        name
        for option in context.command.params
        if getattr(option, "is_flag", False)
        for name in (*option.opts, *option.secondary_opts)
    }
    kept, words = [], iter(context.meta[_AS_TYPED][: -len(context.params["words"])])
    for word in words:
        stands_alone = word in flags or word == "--" or "=" in word
        option = [word] if stands_alone else [word, next(words)]
        if word != "--" and word.partition("=")[0] not in without:
            kept += option
    return kept
