"""Failures to reach the Hub, each as one line."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager

from huggingface_hub.errors import HfHubHTTPError, OfflineModeIsEnabled
from huggingface_hub.utils import httpx

LOG_IN = "Run `hf auth login`, or set HF_TOKEN to a token that may write."
ADVICE = {401: f"The token is not valid. {LOG_IN}", 403: "The token may not write there."}


def first_line(error: BaseException) -> str:
    return str(error).strip().partition("\n")[0] or type(error).__name__


@contextmanager
def quiet_retries() -> Iterator[None]:
    """The Hub's client logs two lines for each attempt that fails, before it raises the same cause."""
    logger = logging.getLogger("huggingface_hub")
    level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        yield
    finally:
        logger.setLevel(level)


@contextmanager
def explained_push(repo_id: str) -> Iterator[None]:
    try:
        with quiet_retries():
            yield
    except (httpx.HTTPError, RuntimeError, OfflineModeIsEnabled, ConnectionError) as error:
        cause = error.__cause__ if type(error) is RuntimeError else error  # the client wraps a failed upload so
        if not isinstance(cause, httpx.HTTPError | OSError):
            raise
        if isinstance(cause, HfHubHTTPError):
            status, reason = cause.response.status_code, " ".join((cause.server_message or "no reason given").split())
            message = f"The Hub refused the push to {repo_id} (status {status}: {reason}). {ADVICE.get(status, '')}"
            raise HfHubHTTPError(message.strip(), response=cause.response) from error
        raise ConnectionError(
            f"The push to {repo_id} broke off ({first_line(cause)}). A push arrives whole or not at all, "
            "and your files are untouched: run it again."
        ) from error
