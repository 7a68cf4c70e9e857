"""A Hub id, against a loopback server that answers as the Hub does."""

import hashlib
import json
import os
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit

import pytest
from datasets import Dataset, Image

from transformers_grit.data import check_dataset, load_split

COMMIT = "c" * 40
CARD = """---
configs:
- {config_name: en, data_files: [{split: train, path: en.parquet}]}
- {config_name: de, data_files: [{split: train, path: de.parquet}]}
---
"""
# The endpoint is read on import, hence a process of its own.
CLIENT = """
import json, datasets
from transformers_grit.data import load_captions

datasets.config.USE_PARQUET_EXPORT = False  # that service is on another host
results = {}
for streaming in (False, True):
    splits = load_captions("someone/pets", config_name="de", revision="v1", streaming=streaming)
    results[f"streaming={streaming}"] = {
        name: [[row["image_id"], row["captions"], row["image"].size] for row in rows] for name, rows in splits.items()
    }
for name in ("someone/pets", "someone/absent"):
    try:
        load_captions(name)
    except (OSError, ValueError) as error:
        results[name] = str(error)
print(json.dumps(results))
"""


class Hub(BaseHTTPRequestHandler):
    def log_message(self, *arguments):
        pass

    def respond(self):
        path, files = unquote(urlsplit(self.path).path), self.server.files
        self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.server.requested.append(path)
        listing = [{"type": "file", "path": name, "size": len(data), "oid": COMMIT} for name, data in files.items()]
        status, headers, body = 200, {"X-Repo-Commit": COMMIT}, b""
        if "someone/pets" not in path:
            status, headers = 404, {"X-Error-Code": "RepoNotFound"}
        elif "/tree/" in path or "/paths-info/" in path:
            body = json.dumps(listing).encode()
        elif path.startswith("/api/"):
            body = json.dumps({"id": "someone/pets", "sha": COMMIT}).encode()
        elif (body := files.get(path.rpartition("/")[2], b"")) == b"":
            status, headers["X-Error-Code"] = 404, "EntryNotFound"
        headers["ETag"] = f'"{hashlib.sha256(body).hexdigest()}"'
        if status == 200 and (wanted := self.headers.get("Range")):
            first, last = wanted.removeprefix("bytes=").split("-")
            status, body = 206, body[int(first) : int(last) + 1 if last else None]
        self.send_response(status)
        for name, value in (headers | {"Content-Length": len(body)}).items():
            self.send_header(name, value)
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)

    do_GET = do_HEAD = do_POST = respond


@pytest.fixture
def hub(tmp_path, photo_bytes):
    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        server.files, server.requested = {"README.md": CARD.encode(), "a.png": photo_bytes("a")}, []
        server.url = f"http://127.0.0.1:{server.server_port}"
        for language, captions in (
            ("en", ["a dog", "a pup", "a cat"]),
            ("de", ["ein Hund", "ein Welpe", "eine Katze"]),
        ):
            columns = {"image_id": [1, 1, 2], "image": [photo_bytes(name) for name in "aab"], "caption": captions}
            Dataset.from_dict(columns).cast_column("image", Image()).to_parquet(tmp_path / "rows.parquet")
            server.files[f"{language}.parquet"] = (tmp_path / "rows.parquet").read_bytes()
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


def test_hub_data_set(hub, tmp_path):
    environment = {name: value for name, value in os.environ.items() if not name.startswith("HF_")} | {
        "HF_ENDPOINT": hub.url,
        "HF_HOME": str(tmp_path / "home"),
        "HF_UPDATE_DOWNLOAD_COUNTS": "0",
        "HF_HUB_DISABLE_TELEMETRY": "1",
        "no_proxy": "127.0.0.1",
    }
    client = subprocess.run(
        [sys.executable, "-c", CLIENT], env=environment, cwd=tmp_path, capture_output=True, text=True
    )
    assert client.returncode == 0, client.stderr
    results = json.loads(client.stdout)
    for splits in (results["streaming=False"], results["streaming=True"]):
        assert sorted(splits["train"] + splits["validation"]) == [
            [1, ["ein Hund", "ein Welpe"], [8, 6]],
            [2, ["eine Katze"], [8, 6]],
        ]
    assert any("/resolve/v1/" in path for path in hub.requested)
    assert "`config_name`" in results["someone/pets"]
    assert "['en', 'de']" in results["someone/pets"]
    assert "no file or folder here" in results["someone/absent"]


def test_photos_at_urls(hub, write, shows, monkeypatch):
    monkeypatch.setattr("datasets.config.HF_HUB_OFFLINE", False)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    file = write("c.csv", f"url,caption\n{hub.url}/someone/pets/a.png,a dog\n{hub.url}/someone/pets/b.png,a cat\n")
    (row,), report = check_dataset(load_split(file, "train"))
    assert shows(row["image"], "a")
    assert report.problems == {"missing photos": [f"{hub.url}/someone/pets/b.png"]}
