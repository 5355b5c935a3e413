"""The floor: a FastAPI route that does nothing. Prints its URL once it serves."""

import socket

import uvicorn
from fastapi import FastAPI, Request

app = FastAPI()


@app.post("/v1/messages")
async def messages(request: Request):
    await request.body()
    return {}


if __name__ == "__main__":
    listener = socket.create_server(("127.0.0.1", 0))
    print(f"http://127.0.0.1:{listener.getsockname()[1]}", flush=True)
    uvicorn.Server(uvicorn.Config(app, log_level="warning", access_log=False)).run([listener])
