"""A support desk that stores its chats. A refund waits until a person approves it.

uvicorn app:app
"""

import json
from dataclasses import dataclass, field

import anthropic
from fastapi import Body, FastAPI, HTTPException

ORDERS = [{"id": "A-1", "days_late": 0}, {"id": "B-2", "days_late": 9}]
TOOLS = [
    {"type": "code_execution_20260120", "name": "code_execution"},
    {
        "name": "list_orders",
        "description": "The customer's orders, as a JSON list with `id` and `days_late`.",
        "input_schema": {"type": "object"},
        "allowed_callers": ["code_execution_20260120"],
    },
    {
        # Claude calls this directly. A call from code would time out while the person decides.
        "name": "refund",
        "description": "Refunds an order, once a person has approved.",
        "input_schema": {"type": "object", "properties": {"order": {"type": "string"}}},
    },
]


@dataclass
class Chat:
    messages: list = field(default_factory=list)
    container: str | None = None
    waiting: list = field(default_factory=list)  # The calls that are yet to be answered.


app = FastAPI()
client = anthropic.Anthropic()
chats: dict[str, Chat] = {}


@app.post("/chats/{name}")
def say(name: str, text: str = Body(embed=True)) -> dict:
    chat = chats.setdefault(name, Chat())
    if chat.waiting:
        raise HTTPException(409, "This chat is waiting for an approval.")
    return converse(chat, text)


@app.post("/chats/{name}/approval")
def approve(name: str) -> dict:
    if not (chat := chats.get(name)) or not chat.waiting:
        raise HTTPException(409, "Nothing is waiting for an approval.")
    calls, chat.waiting = chat.waiting, []
    return converse(chat, [result_of(call) for call in calls])


def converse(chat: Chat, content: str | list) -> dict:
    while True:
        chat.messages.append({"role": "user", "content": content})
        response = ask_claude(chat)
        chat.messages.append({"role": "assistant", "content": response.content})
        chat.container = response.container.id if response.container else chat.container
        calls = [block for block in response.content if block.type == "tool_use"]
        if not calls:
            return {"answer": "".join(b.text for b in response.content if b.type == "text")}
        if refunds := [call.input["order"] for call in calls if call.name == "refund"]:
            chat.waiting = calls
            return {"to_approve": refunds}
        content = [result_of(call) for call in calls]


def ask_claude(chat: Chat) -> anthropic.types.Message:
    try:
        return client.messages.create(
            model="claude-sonnet-4-6",
            max_tokens=1024,
            tools=TOOLS,
            messages=chat.messages,
            container=chat.container,
        )
    except anthropic.NotFoundError:
        if not chat.container:
            raise
        chat.container = None  # It expired while the chat was idle. Claude gets a new one.
        return ask_claude(chat)


def result_of(call: anthropic.types.ToolUseBlock) -> dict:
    text = json.dumps(ORDERS) if call.name == "list_orders" else f"Refunded {call.input['order']}."
    return {"type": "tool_result", "tool_use_id": call.id, "content": text}
