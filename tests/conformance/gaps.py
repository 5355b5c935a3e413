"""The recordings that the emulator can't reproduce. docs/conformance.md gives the same list."""

from typing import NamedTuple


class Gap(NamedTuple):
    reason: str
    paths: list[str]  # Exactly where they differ: the exchange, then the place in its response.
    sign: str  # Shows, among the differing values, that the reason still holds.


def _under(prefix, fields):
    return [f"{prefix}.{field}" for field in fields.split()]


GAPS = {
    "count_tokens_long": Gap(
        "The real cache was warm from a run before the recording, so it reads what we write.",
        _under(
            "1.usage",
            "cache_creation.ephemeral_5m_input_tokens cache_creation_input_tokens "
            "cache_read_input_tokens",
        ),
        "recorded=0",
    ),
    "dynfilter_fetch_excluded": Gap(
        "`response_inclusion` left the fetched page out, so there is none to replay.",
        ["0.content.1.content.stdout"],
        "url_not_accessible",
    ),
    "dynfilter_search_excluded": Gap(
        "`response_inclusion` left the search results out, so there are none to replay.",
        _under("0.content.1.content", "return_code stderr"),
        "IndexError",
    ),
    "dynfilter_search_traceback": Gap(
        "The recorder overwrote the results' ids, and the pages are encrypted.",
        _under(
            "0.content",
            "3.content 3.tool_use_id 5.content 5.tool_use_id 6.tool_use_id "
            "9.content.stdout 9.tool_use_id",
        ),
        "REDACTED",
    ),
    "editor_parallel_errors": Gap(
        "The real editor failed on two valid calls. Ours runs them, so the file then exists.",
        [
            *_under("0.content.3.content", "error_code error_message type is_file_update"),
            *_under("0.content.4.content", "error_code error_message type file_type content"),
            *_under("0.content.4.content", "num_lines start_line total_lines"),
            "0.content.7.content.is_file_update",
        ],
        "recorded='unavailable'",
    ),
    "ptc_dice_loop_stream": Gap(
        "In 2025 the response that finished the code had no `container`. Ours has one.",
        ["14.container", "14.last.delta.container"],
        "recorded='(absent)'",
    ),
    "skills_pptx_str_replace": Gap(
        "In 2025 the real loop made 61 calls in one response. Ours pauses at the documented 10.",
        ["0.content", "0.stop_reason"],
        "pause_turn",
    ),
}
