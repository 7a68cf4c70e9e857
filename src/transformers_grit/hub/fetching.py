"""Fetches the authors' files with gdown. A failure is a `ConnectionError` of one line that names the cause."""

import hashlib
import re
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import gdown
import requests
from huggingface_hub.utils import tqdm

from . import releases

TIMEOUT_SECONDS = 60
RETRIES = 3
QUOTA_PAGE = re.compile(r"too\s+many\s+users|quota", re.IGNORECASE)
WEB_PAGE = (
    "Google Drive sent a web page in place of the file. A network's sign-in page may be in the way, or the file "
    "may no longer be shared. Try again later."
)


def fetch_vocabulary(path: Path) -> None:
    if not _is_vocabulary(path):
        _fetch("GitHub", releases.VOCABULARY_URL, path)
    if not _is_vocabulary(path):
        path.unlink()
        raise ConnectionError(
            "GitHub's answer is not the authors' vocab.json: its SHA-256 differs. A network's sign-in page may be in "
            "the way. Try again later."
        )


def fetch_checkpoint(url: str, path: Path, on_size: Callable[[int], None]) -> None:
    """Go on from where an earlier call stopped. `on_size` is told the bytes to come, once Drive announces them."""
    if path.is_file():
        return
    with ExitStack() as stack:
        bar = None

        def progress(received: int, total: int | None) -> None:
            nonlocal bar
            if bar is None:
                if total is not None:
                    on_size(total - received)
                bar = tqdm(desc=path.name, total=total, initial=received, unit="B", unit_scale=True)
                stack.enter_context(bar)
            bar.update(received - bar.n)

        _fetch("Google Drive", url, path, resume=True, progress=progress)
    with path.open("rb") as file:
        is_page = file.read(1024).lstrip(b"\xef\xbb\xbf \t\r\n").startswith(b"<")
    if is_page:
        path.unlink()
        raise ConnectionError(WEB_PAGE)


def _is_vocabulary(path: Path) -> bool:
    return path.is_file() and hashlib.sha256(path.read_bytes()).hexdigest() == releases.VOCABULARY_SHA256


def _fetch(host: str, url: str, path: Path, **options: Any) -> None:
    try:
        # The files are public, so the Google session that a user may have given gdown is left alone.
        gdown.download(
            url, str(path), quiet=True, use_cookies=False, timeout=TIMEOUT_SECONDS, retries=RETRIES, **options
        )
    except (gdown.DownloadError, requests.RequestException) as error:
        raise ConnectionError(_explain(error, host, path.parent)) from error


def _explain(error: Exception, host: str, folder: Path) -> str:
    if isinstance(error, gdown.FileURLRetrievalError):
        if QUOTA_PAGE.search(str(error)):
            return "Google Drive's download quota for this file is used up. Try again in a day."
        return WEB_PAGE
    if isinstance(error, requests.HTTPError) and error.response is not None:
        return f"{host} answered with status {error.response.status_code}. Try again later."
    if "byte range" in str(error):
        return f"{host} would not resume the download. Try again later, or delete {folder} to start anew."
    if isinstance(error, requests.exceptions.SSLError):
        return f"The secure connection to {host} failed. Behind a proxy, set REQUESTS_CA_BUNDLE to its certificate."
    return (
        f"{host} can't be reached, or the connection broke off. Check the network and run the command again: it "
        "goes on where it stopped."
    )
