"""Google Drive and GitHub on loopback, with the answers that gdown's source expects.

As a pytest plugin, it also keeps every test from the real ones.
"""

import hashlib
import io
import json
import re
import shutil
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, urlsplit

import pytest
from requests.adapters import HTTPAdapter

REAL_HOSTS = re.compile(r"(.+\.)?(google|googleusercontent|github|githubusercontent)\.com")
DOWNLOAD = "https://drive.usercontent.google.com/download"
CONFIRMATION = (
    "<!DOCTYPE html><html><body><p>This file is too large to be scanned for viruses.</p>"
    f'<form id="download-form" action="{DOWNLOAD}" method="get"><input type="submit" value="Download anyway"/>'
    '<input type="hidden" name="id" value="{}"><input type="hidden" name="confirm" value="t"></form></body></html>'
)
QUOTA = (
    '<!DOCTYPE html><html><body><p class="uc-error-caption">Sorry, you can\'t view or download this file.</p>'
    '<p class="uc-error-subcaption">Too many users have viewed or downloaded this file recently.</p></body></html>'
)
SIGN_IN = "<!DOCTYPE html>\n<html><body>Sign in to use this network.</body></html>"


def guarded(send):
    def send_unless_real(adapter, request, **options):
        if REAL_HOSTS.fullmatch(urlsplit(request.url).hostname):
            pytest.fail(f"A test asked for {request.url} outside serving_drive.")
        return send(adapter, request, **options)

    return send_unless_real


@pytest.fixture(scope="session", autouse=True)
def no_real_drive():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(HTTPAdapter, "send", guarded(HTTPAdapter.send))
        yield


class Drive(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.files = {}  # Drive's ids to paths
        self.vocabulary = b""
        self.requests = []  # each one's address and first byte
        self.page = None  # is sent in place of the confirmation page
        self.cuts = []  # for each of the next transfers, the byte at which its connection drops
        self.honours_ranges = True
        self.is_down = False

    def handle_error(self, *_):
        """gdown hangs up on the whole file before it asks for the rest."""


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        address = urlsplit(f"https:/{self.path}")
        query = {key: values[0] for key, values in parse_qs(address.query).items()}
        start = int(re.fullmatch(r"bytes=(\d+)-", self.headers.get("Range", "bytes=0-"))[1])
        self.server.requests.append((address.geturl(), start))
        if self.server.is_down:
            return None
        if address.hostname == "raw.githubusercontent.com":
            return self.reply(io.BytesIO(self.server.vocabulary), len(self.server.vocabulary), "text/plain")
        if query.get("id") not in self.server.files:
            return self.send_page("<html>Not found</html>", 404)
        if address.hostname == "drive.google.com":
            return self.reply(io.BytesIO(), 0, "application/binary", 303, Location=f"{DOWNLOAD}?id={query['id']}")
        if "confirm" not in query:
            return self.send_page(self.server.page or CONFIRMATION.format(query["id"]))
        return self.send_file(self.server.files[query["id"]], start if self.server.honours_ranges else 0)

    def send_page(self, text, status=200):
        self.reply(io.BytesIO(text.encode()), len(text), "text/html; charset=utf-8", status)

    def send_file(self, path, start):
        size = path.stat().st_size
        headers = {"Content-Disposition": 'attachment; filename="checkpoint.pth"'}
        if start:
            headers["Content-Range"] = f"bytes {start}-{size - 1}/{size}"
        with path.open("rb") as file:
            file.seek(start)
            body = io.BytesIO(file.read(self.server.cuts.pop(0) - start)) if self.server.cuts else file
            self.reply(body, size - start, "application/octet-stream", 206 if start else 200, **headers)

    def reply(self, body, length, kind, status=200, **headers):
        self.send_response(status)
        for header in {"Content-Type": kind, "Content-Length": length, **headers}.items():
            self.send_header(*header)
        self.end_headers()
        shutil.copyfileobj(body, self.wfile, 1 << 20)

    def log_message(self, *_):
        pass


@contextmanager
def serving_drive(cache, words):
    """Sends whatever `requests` asks for to a new server, whose vocabulary of `words` is pinned for the while."""
    from huggingface_hub import constants

    from transformers_grit.hub import releases

    send = HTTPAdapter.send
    with Drive() as drive, pytest.MonkeyPatch.context() as patch:

        def send_to_loopback(adapter, request, **options):
            local = request.copy()
            local.url = f"http://127.0.0.1:{drive.server_port}/{request.url.partition('://')[2]}"
            response = send(adapter, local, **options | {"proxies": {}})
            response.url, response.request = request.url, request
            return response

        drive.vocabulary = json.dumps({"itos": ["<unk>", "<pad>", "<bos>", "<eos>", *words]}).encode()
        patch.setattr(HTTPAdapter, "send", send_to_loopback)
        patch.setattr(releases, "VOCABULARY_SHA256", hashlib.sha256(drive.vocabulary).hexdigest())
        patch.setattr(constants, "HF_ASSETS_CACHE", str(cache))
        patch.setattr("huggingface_hub.utils._cache_assets.HF_ASSETS_CACHE", str(cache), raising=False)
        patch.setattr("random.uniform", lambda *_: 0)  # gdown's wait between attempts
        threading.Thread(target=drive.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield drive
        finally:
            drive.shutdown()
