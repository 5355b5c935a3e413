"""Input tokens against the corpus. Run with `-s` to see the figures for the docs."""

from collections import Counter, defaultdict
from statistics import median, quantiles

from ptc_emulator.conversation.prompt import has_cache_markers
from ptc_emulator.conversation.request import Request, system_blocks
from ptc_emulator.conversation.toolbox import Toolbox
from ptc_emulator.conversation.transcript import Transcript
from ptc_emulator.wire.headers import ApiHeaders
from ptc_emulator.wire.model_table import model_info
from ptc_emulator.workspace.clock import Clock
from ptc_emulator.workspace.prompt_cache import PromptCache
from tests.conformance import corpus
from tests.conformance.token_error import first_pass_tokens

pytestmark = corpus.needs_corpus

# No constant was fitted to these, and none may be: they give the figure that the docs report.
HELD_OUT = {
    "anthropics/anthropic-sdk-go",
    "Arize-ai/openinference",
    "crewAIInc/crewAI",
    "posit-dev/chatlas",
}


def request_of(body):
    """The request, past every rule: a retired model or a stripped beta has no bearing here."""
    transcript = Transcript()
    transcript.read(body["messages"])
    toolbox = Toolbox(body.get("tools") or [])
    model = model_info(body["model"])
    return Request(body, ApiHeaders(), model, system_blocks(body), toolbox, transcript)


def measured(*, held_out):
    """Each exchange that shows its first pass's input, with the relative error of our count."""
    for exchange in corpus.exchanges():
        body = exchange["request"]
        if exchange["status"] != 200 or (exchange["repo"] in HELD_OUT) != held_out:
            continue
        # An MCP server's tools are not in the request.
        if not isinstance(body, dict) or "messages" not in body or body.get("mcp_servers"):
            continue
        if real := first_pass_tokens({"body": exchange["response"] or {}}):
            yield exchange, request_of(body).input_tokens() / real - 1


def groups_of(exchange):
    body = exchange["request"]
    request = request_of(body)
    kinds = {entry.block["type"] for entry in request.transcript.seen}
    yield from ("all", exchange["repo"], request.model.id)
    yield from kinds & {"image", "document", "thinking"}
    if (body.get("output_config") or {}).get("format") or body.get("output_format"):
        yield "output format"


def report(*, held_out):
    """The median and 90th percentile of the error, by repository, model and kind of content."""
    errors = defaultdict(list)
    for exchange, error in measured(held_out=held_out):
        for group in groups_of(exchange):
            errors[group].append(abs(error))
    figures = {}
    print("\nheld out" if held_out else "\nfitted")
    for group, each in sorted(errors.items()):
        high = quantiles(each * 2, n=10, method="inclusive")[-1]
        figures[group] = len(each), median(each), high
        print(f"{group:36} {len(each):4} median {median(each):6.1%}  90th percentile {high:6.1%}")
    return figures


def test_input_tokens_are_close_on_repositories_that_were_not_fitted_to():
    count, middle, high = report(held_out=True)["all"]
    assert count > 150
    assert middle <= 0.05
    assert high <= 0.25


def test_no_kind_of_content_has_drifted_from_its_fit():
    figures = report(held_out=False)
    for group in ("all", "image", "document", "thinking", "output format", "claude-sonnet-5"):
        assert figures[group][1] <= 0.1, group


def test_a_marked_prompt_is_cached_where_the_real_one_was():
    """Whether it was read or written can't be compared: a recorder's cache was often warm."""
    outcomes = Counter()
    for exchange, _ in (*measured(held_out=True), *measured(held_out=False)):
        request, real = request_of(exchange["request"]), exchange["response"].get("usage")
        if real and has_cache_markers(request):
            ours = PromptCache(Clock()).input_usage(request)
            was_cached = real.get("cache_creation_input_tokens") or real.get(
                "cache_read_input_tokens"
            )
            outcomes[bool(was_cached), ours.input < ours.all_input] += 1
    print("\n(the real API cached it, the emulator does):", dict(outcomes))
    assert outcomes[False, True] == 0
    assert outcomes[True, False] <= 5 < 50 < outcomes[True, True]
