"""Claude finds one deferred tool among many, and calls it from code."""

from anthropic import beta_tool

FROM_CODE = {"allowed_callers": ["code_execution_20260120"], "defer_loading": True}


@beta_tool(input_examples=[{"currency": "NOK"}], **FROM_CODE)
def get_rate(currency: str) -> str:
    """The exchange rate of a currency, in euros."""
    return {"NOK": "0.08"}[currency]


@beta_tool(**FROM_CODE)
def get_forecast(city: str) -> str:
    """Tomorrow's weather."""
    return "rain"


def test_a_found_tool_becomes_callable(ptc):
    ptc.script(
        {"tool_search": "currency exchange"},
        {"code": "print(500 * float(await get_rate({'currency': 'NOK'})))"},
        {"text": "That is {{ stdout | trim }} euros."},
    )
    search = {"type": "tool_search_tool_bm25_20251119", "name": "tool_search_tool_bm25"}

    runner = ptc.client().beta.messages.tool_runner(
        model="claude-sonnet-4-6",
        max_tokens=1024,
        tools=[search, get_rate, get_forecast],
        messages=[{"role": "user", "content": "What is 500 kroner in euros?"}],
    )

    assert runner.until_done().content[-1].text == "That is 40.0 euros."
    assert "get_forecast" not in ptc.model_saw
