"""A shop's assistant on the Python SDK. The words on the command line choose its design:

text    keep only the questions and answers of earlier turns
window  keep only the last two turns
stream  stream, and pass the text on as it comes
direct  let Claude call the tools itself, and not from code
cache   cache the prompt
log     log each response on stderr
"""

import logging
import sys

import anthropic

DESIGN = set(sys.argv[1:])
CODE = {"type": "code_execution_20260120", "name": "code_execution"}
SEARCH = {"type": "web_search_20250305", "name": "web_search"}
RULES = "Check the stock before you order anything, and never order more than was asked for. " * 150
MOST_REQUESTS = 100

client = anthropic.Anthropic()
logging.basicConfig(format="%(asctime)s %(message)s")
log = logging.getLogger("assistant")
log.setLevel(logging.DEBUG if "log" in DESIGN else logging.WARNING)


class Unfinished(Exception):
    pass


def place_order(item):
    """Order one of an item."""
    return f"Ordered {item.strip()}."


def list_items():
    """The items that the shop sells."""
    return "bolts, nuts"


def declared(function, *strings):
    properties = {name: {"type": "string"} for name in strings}
    return {
        "name": function.__name__,
        "description": function.__doc__,
        "input_schema": {"type": "object", "properties": properties, "required": list(strings)},
        "allowed_callers": ["direct"] if "direct" in DESIGN else ["direct", CODE["type"]],
    }


FUNCTIONS = {"place_order": place_order, "list_items": list_items}
TOOLS = [
    declared(place_order, "item"),
    declared(list_items),
    SEARCH if "direct" in DESIGN else CODE,
]


def new_chat():
    return {"turns": [], "container": None}


def ask(chat, question, show):
    """Show the answer. Only a turn that has finished joins the chat."""
    turn = [{"role": "user", "content": question}]
    try:
        answer = finish(chat, turn, show)
    except BaseException:
        chat["container"] = None  # Its code may be waiting for a result.
        raise
    if "text" in DESIGN:
        turn = [turn[0], {"role": "assistant", "content": answer}] if answer else []
    chat["turns"].append(turn)
    if not answer:
        show("Claude had nothing to add.")
    elif "stream" not in DESIGN:
        show(answer)


def finish(chat, turn, show):
    for _ in range(MOST_REQUESTS):
        response = send(chat, turn, show)
        log.debug("stop_reason=%s usage=%s", response.stop_reason, response.usage.output_tokens)
        if response.container:
            chat["container"] = response.container.id
        content = [block.to_dict(mode="json") for block in response.content]
        if content:
            turn.append({"role": "assistant", "content": content})
        calls = [block for block in content if block["type"] == "tool_use"]
        if response.stop_reason == "tool_use":
            turn.append({"role": "user", "content": [result_of(call) for call in calls]})
        elif response.stop_reason == "end_turn":
            return "".join(block["text"] for block in content if block["type"] == "text")
        elif response.stop_reason != "pause_turn":
            raise Unfinished(f"Claude could not finish ({response.stop_reason}).")
    raise Unfinished("That took too many steps.")


def result_of(call):
    result = {"type": "tool_result", "tool_use_id": call["id"]}
    try:
        return result | {"content": FUNCTIONS[call["name"]](**call["input"])}
    except Exception as error:
        return result | {"content": repr(error), "is_error": True}


def send(chat, turn, show):
    try:
        return post(request(chat, turn), show)
    except anthropic.APIStatusError as error:
        # A stream reports this in an event, after the status 200.
        has_expired = "not_found_error" in str(error.body)
        if not (has_expired and chat["container"] and len(turn) == 1):
            raise
    chat["container"] = None
    return post(request(chat, turn), show)


def request(chat, turn):
    turns = chat["turns"][-2:] if "window" in DESIGN else chat["turns"]
    messages = [message for earlier in turns for message in earlier] + turn
    system = {"type": "text", "text": RULES if "cache" in DESIGN else "You work in a shop."}
    if "cache" in DESIGN:
        system["cache_control"] = {"type": "ephemeral"}
    return {
        "model": "claude-sonnet-4-6",
        "max_tokens": 4096,
        "thinking": {"type": "adaptive"},
        "system": [system],
        "tools": TOOLS,
        "messages": messages,
        "container": chat["container"] or anthropic.omit,
    }


def post(fields, show):
    if "stream" not in DESIGN:
        return client.messages.create(**fields)
    with client.messages.stream(**fields) as stream:
        for text in stream.text_stream:
            show(text)
        return stream.get_final_message()
