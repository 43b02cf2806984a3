"""The manual's `uvicorn`, and its reader, who sends some requests and then presses Ctrl-C."""

import http.client
import os
import signal
import socket
import sys
import threading

import uvicorn


async def app(scope, _receive, send):
    if scope["type"] == "http":
        await send({"type": "http.response.start", "status": 200})
        await send({"type": "http.response.body"})


def read_the_manual(address):
    try:
        client = http.client.HTTPConnection(*address)
        for _ in range(20):
            client.request("GET", "/predict")
            client.getresponse().read()
    finally:
        os.kill(os.getpid(), signal.SIGINT)


if __name__ == "__main__":
    listener = socket.create_server(("127.0.0.1", 0))
    threading.Thread(target=read_the_manual, args=[listener.getsockname()]).start()
    uvicorn.main([*sys.argv[1:], "--fd", str(listener.fileno())])
