"""Failures to reach the Hub or to write its cache, each as one line."""

import errno
import logging
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from huggingface_hub import constants
from huggingface_hub.errors import HfHubHTTPError, OfflineModeIsEnabled
from huggingface_hub.utils import httpx

LOG_IN = "Run `hf auth login`, or set HF_TOKEN to a token that may write."
ADVICE = {401: f"The token is not valid. {LOG_IN}", 403: "The token may not write there."}
NOT_WRITABLE = (errno.EACCES, errno.EPERM, errno.EROFS, errno.ENOTDIR)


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


def _unwritable_cache(error: BaseException | None) -> str | None:
    """What to do, if this error or one that led to it comes from a folder of the cache that can't be written."""
    if error is None:
        return None
    if isinstance(error, OSError) and isinstance(error.filename, str | Path):
        path = Path(error.filename).resolve()
        for name in ("HF_HOME", "HF_HUB_CACHE", "HF_ASSETS_CACHE"):
            cache = Path(getattr(constants, name)).resolve()
            cannot_be_made = cache.is_relative_to(path) and not cache.is_dir()
            if cannot_be_made or (path.is_relative_to(cache) and error.errno in NOT_WRITABLE):
                return (
                    f"Models are kept in the Hugging Face cache, but {path} can't be written ({error.strerror}). "
                    f"Set {name} to a folder that can."
                )
    return _unwritable_cache(error.__cause__ or error.__context__)


@contextmanager
def explained_cache() -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError) as error:
        if advice := _unwritable_cache(error):
            raise PermissionError(advice) from error
        raise
