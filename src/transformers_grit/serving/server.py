"""The HTTP server of `grit serve`. It speaks Hugging Face's image-to-text protocol."""

import asyncio
import logging
import secrets
import signal
from collections.abc import AsyncIterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager
from functools import partial
from typing import Any, NamedTuple

import uvicorn
from fastapi import FastAPI, Request, Response
from pydantic_core import from_json, to_json
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

from ..model.pipelines.captioning import GritCaptioningPipeline
from ..model.pipelines.endpoint import CaptionRequest, TooLargeError, answer_together, read_request
from .access import Access
from .batching import Batcher

logger = logging.getLogger(__name__)

READERS = 4  # each may hold one picture at full size
UPLOAD_SECONDS = 60  # a stalled upload would keep its place in the queue, and hold up a shutdown


class Limits(NamedTuple):
    batch_size: int
    requests: int  # accepted and not yet answered
    body_bytes: int
    pixels: int


def json_response(content: Any, status: int = 200, headers: Mapping[str, str] | None = None) -> Response:
    """A beam that came to no end has a score of minus infinity, which JSON can't hold."""
    return Response(to_json(content, inf_nan_mode="null"), status, headers, "application/json")


def _require_token(request: Request, token: str) -> None:
    scheme, _, given = request.headers.get("Authorization", "").partition(" ")
    if scheme.lower() != "bearer" or not secrets.compare_digest(given.encode("latin-1"), token.encode()):
        raise HTTPException(401, "The bearer token is missing or wrong.", {"WWW-Authenticate": "Bearer"})


async def read_body(request: Request, max_bytes: int) -> bytes:
    too_large, body = f"The request is larger than the limit of {max_bytes / 1e6:g} MB.", bytearray()
    if int(request.headers.get("Content-Length", 0)) > max_bytes:
        raise TooLargeError(too_large)
    try:
        async with asyncio.timeout(UPLOAD_SECONDS):
            async for chunk in request.stream():
                body += chunk
                if len(body) > max_bytes:
                    raise TooLargeError(too_large)
    except (TimeoutError, ClientDisconnect):
        raise HTTPException(408, f"The request did not arrive whole within {UPLOAD_SECONDS} seconds.") from None
    return bytes(body)


def read_json(text: str | bytes) -> Any:
    """Python's own parser would let in NaN and lone surrogates, and overflow its stack on deep nesting."""
    try:
        return from_json(text, allow_inf_nan=False)
    except ValueError as error:
        raise ValueError(f"The request is not valid JSON: {error}.") from None


def _read(body: bytes, image_processor: Any, max_pixels: int) -> CaptionRequest:
    """The content tells JSON from a picture, as clients label either one in many ways."""
    data = read_json(body) if body.lstrip().startswith(b"{") else {"inputs": body}
    return read_request(data, image_processor, max_pixels)


def create_app(model: Any, processor: Any, limits: Limits, access: Access, token: str | None = None) -> FastAPI:
    pipeline = GritCaptioningPipeline(model, processor=processor, device=model.device)
    batcher = Batcher(partial(answer_together, pipeline), limits.batch_size)
    readers, places = ThreadPoolExecutor(READERS), asyncio.Semaphore(limits.requests)
    read = partial(_read, image_processor=processor.image_processor, max_pixels=limits.pixels)

    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        worker = asyncio.create_task(batcher.work())
        with readers:
            yield  # uvicorn comes back here once every accepted request is answered
        worker.cancel()

    app = FastAPI(lifespan=lifespan, openapi_url=None, middleware=access.middleware())

    @app.exception_handler(HTTPException)
    async def refuse(_: Request, error: HTTPException) -> Response:
        return json_response({"error": error.detail}, error.status_code, error.headers)

    @app.get("/health")
    async def health() -> Response:
        return json_response({"status": "ok"})

    @app.post("/")
    async def caption(request: Request) -> Response:
        if token is not None:
            _require_token(request, token)
        if places.locked():
            raise HTTPException(503, f"The queue is full: it holds {limits.requests} requests.", {"Retry-After": "1"})
        async with places:
            try:
                checked = await asyncio.wrap_future(readers.submit(read, await read_body(request, limits.body_bytes)))
                return json_response(await batcher.answer(checked))
            except ValueError as error:
                raise HTTPException(413 if isinstance(error, TooLargeError) else 400, str(error)) from None

    return app


def run_server(
    model: Any, processor: Any, host: str, port: int, limits: Limits, access: Access, token: str | None
) -> None:
    """Serve until SIGTERM or Ctrl+C, then answer what has been accepted."""
    if token is None and not access.on_loopback:
        logger.warning("Anyone who can reach %s may use this server. Set GRIT_SERVE_TOKEN to ask for a token.", host)
    # Uvicorn raises the signal again when it has finished, which would make an orderly stop look like a failure.
    signal.signal(signal.SIGTERM, lambda *_: None)
    uvicorn.run(create_app(model, processor, limits, access, token), host=host, port=port, access_log=False)
