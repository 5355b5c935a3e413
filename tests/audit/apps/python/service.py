"""A service that stores each user's chat as JSON. With `stream`, it replies in events."""

import json
import os
import queue
import threading
from collections import defaultdict
from typing import Annotated

import assistant
import uvicorn
from fastapi import Body, FastAPI
from fastapi.responses import JSONResponse, StreamingResponse

app = FastAPI()
stored = {}
locks = defaultdict(threading.Lock)


def take_turn(user, message, show):
    with locks[user]:
        chat = json.loads(stored[user]) if user in stored else assistant.new_chat()
        try:
            assistant.ask(chat, message, show)
        finally:
            stored[user] = json.dumps(chat)


def events(user, message):
    pending = queue.SimpleQueue()

    def work():
        try:
            take_turn(user, message, lambda text: pending.put({"text": text}))
        except Exception as error:
            pending.put({"error": str(error)})
        pending.put(None)

    threading.Thread(target=work).start()
    for event in iter(pending.get, None):
        yield f"data: {json.dumps(event)}\n\n"


@app.post("/chats/{user}")
def reply(user: str, message: Annotated[str, Body()]):
    if "stream" in assistant.DESIGN:
        return StreamingResponse(events(user, message), media_type="text/event-stream")
    texts = []
    try:
        take_turn(user, message, texts.append)
    except Exception as error:
        return JSONResponse({"error": str(error)}, 502)
    return {"reply": "".join(texts)}


uvicorn.run(app, host="127.0.0.1", port=int(os.environ["PORT"]))
