"""One small service for ASGI and for WSGI. It knows nothing of tracerd."""

import asyncio
import os
import time
from pathlib import Path

# So many of every twenty items are slow.
SLOW_ITEMS = int(os.environ.get("SLOW_ITEMS", "0"))


def hold():
    """Blocks its thread for at least 0.4 s, and until the test lets it go."""
    Path("held").touch()
    for _ in iter(lambda: time.sleep(0.4) or Path("released").exists(), True):  # holds
        pass


def look_up(seconds):
    time.sleep(seconds)  # looks up


def asgi_app():
    import fastapi
    from fastapi.responses import StreamingResponse

    app = fastapi.FastAPI()

    @app.get("/ready")
    async def ready():
        return "ready"

    @app.get("/items/{number}")
    async def item(number: int):
        await asyncio.sleep(0.3 if number % 20 < SLOW_ITEMS else 0.002)  # awaits stock
        return {"number": number}

    @app.post("/users/{name}")
    async def user(name: str, request: fastapi.Request):
        return fastapi.Response(await request.body(), 201, {"x-name": name})

    @app.get("/fail")
    async def fail():
        raise KeyError

    @app.get("/stream")
    async def stream():
        return StreamingResponse(f"piece {n}\n" for n in range(3))

    @app.get("/slow")
    def slow():
        look_up(0.3)

    @app.get("/block")
    async def block():
        hold()

    @app.get("/later")
    async def later(tasks: fastapi.BackgroundTasks):
        async def afterwards():
            hold()

        tasks.add_task(afterwards)

    @app.get("/stuck")
    async def stuck():
        Path("held").touch()
        await asyncio.Event().wait()  # never comes

    return app


def wsgi_app():
    import flask

    time.sleep(float(os.environ.get("START_SECONDS", "0")))
    app = flask.Flask(__name__)
    app.logger.disabled = True

    @app.get("/ready")
    def ready():
        return "ready"

    @app.get("/items/<int:number>")
    def item(number):
        return {"number": number}

    @app.post("/users/<name>")
    def user(name):
        return flask.request.get_data(), 201, {"x-name": name}

    @app.get("/fail")
    def fail():
        raise KeyError

    @app.get("/stream")
    def stream():
        return (f"piece {n}\n" for n in range(3))

    @app.get("/slow")
    def slow():
        look_up(0.3)
        return ""

    return app
