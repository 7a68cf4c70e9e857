"""A URL's content, within a time and a size limit. Transformers' `load_image` has neither."""

import threading
import time
from concurrent.futures import Future

TIMEOUT_SECONDS = 60.0
MAX_TIMEOUT_SECONDS = 86_400
MAX_DOWNLOAD_BYTES = 200_000_000
HEADERS = {"User-Agent": "transformers-grit", "Accept-Encoding": "identity"}


def is_web_address(name: object) -> bool:
    return isinstance(name, str) and name[:8].lower().startswith(("http://", "https://"))


def download(url: str, timeout: float = TIMEOUT_SECONDS, max_bytes: int = MAX_DOWNLOAD_BYTES) -> bytes:
    """`timeout` is for the whole download."""
    from huggingface_hub.utils import httpx  # not at the top, as it would slow the start of an exported model's script

    if not 0 <= timeout <= MAX_TIMEOUT_SECONDS:
        raise ValueError(f"timeout is {timeout}; the limit is {MAX_TIMEOUT_SECONDS} seconds.")
    content: Future[bytes] = Future()

    def fetch() -> None:
        try:
            content.set_result(_fetch(url, timeout, max_bytes))
        except Exception as error:
            content.set_exception(error)

    # The client's own limit starts anew at every byte, so a server that drips its answer would never meet it.
    threading.Thread(target=fetch, daemon=True).start()
    try:
        return content.result(timeout)
    except (TimeoutError, httpx.TimeoutException) as error:
        raise OSError(f"{url} could not be downloaded: it timed out after {timeout:g} seconds.") from error
    except httpx.HTTPStatusError as error:
        status = error.response.status_code
        raise (FileNotFoundError if status == 404 else OSError)(f"{url} answered with status {status}.") from error
    except (httpx.HTTPError, httpx.InvalidURL) as error:
        raise OSError(f"{url} could not be downloaded: {error}") from error


def _fetch(url: str, timeout: float, max_bytes: int) -> bytes:
    from huggingface_hub.utils import httpx

    deadline, content = time.monotonic() + timeout, bytearray()
    too_large = OSError(f"{url} is larger than the limit of {max_bytes / 1e6:g} MB.")
    with httpx.stream("GET", url, timeout=timeout, follow_redirects=True, headers=HEADERS) as response:
        if int(response.raise_for_status().headers.get("Content-Length", 0)) > max_bytes:
            raise too_large
        for chunk in response.iter_bytes():
            content += chunk
            if len(content) > max_bytes:
                raise too_large
            if time.monotonic() > deadline:
                raise TimeoutError
    return bytes(content)
