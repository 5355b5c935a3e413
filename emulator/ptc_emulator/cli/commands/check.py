"""`ptc-emulator check`."""

from typing import BinaryIO

import click

from ptc_emulator.cli.options import allow_option
from ptc_emulator.text_files import UnreadableText, decode
from ptc_emulator.wire.headers import OLD_VERSION, ApiHeaders


@click.command("check")
@click.argument("file", type=click.File("rb"))
@click.option(
    "--api-version", default=OLD_VERSION, metavar="DATE", help="Its `anthropic-version` header."
)
@click.option(
    "--beta",
    "betas",
    multiple=True,
    metavar="NAME",
    help="Its `anthropic-beta` header. Repeatable.",
)
@click.option("--count-tokens", is_flag=True, help="It was sent to /v1/messages/count_tokens.")
@allow_option
def command(
    file: BinaryIO,
    api_version: str,
    betas: tuple[str, ...],
    count_tokens: bool,
    allowed_rules: frozenset[str],
) -> None:
    """Say why the API would refuse a saved request body.

    FILE holds the JSON body of one request; `-` is standard input. No server is needed. The exit
    status is 1 if the request breaks a rule.
    """
    from ptc_emulator.rules.admission import check_saved
    from ptc_emulator.rules.catalog import RuleError

    try:
        raw = decode(file.read(), getattr(file, "name", "-")).encode()
    except UnreadableText as error:
        raise click.BadParameter(str(error), param_hint="FILE") from None
    headers = ApiHeaders.parse(api_version, ",".join(betas))
    try:
        unchecked = check_saved(raw, headers, allowed_rules, counting=count_tokens)
    except RuleError as refusal:
        kind = refusal.envelope(request_id="")["error"]["type"]
        click.echo(f"{refusal.status} {kind}: {refusal.message}")
        click.echo(f"rule: {refusal.rule.id}\nfix: {refusal.rule.hint}")
        raise SystemExit(1) from None
    click.echo("This request breaks no rule.")
    for subject in unchecked:
        click.echo(f"Not checked: {subject}.")
