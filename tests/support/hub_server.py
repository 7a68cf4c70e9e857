"""A Hub on loopback, with the part of the HTTP API that the client needs to push over LFS and to download."""

import base64
import hashlib
import json
import os
import re
import threading
import time
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace
from urllib.parse import unquote, urlsplit

import pytest
import yaml
from huggingface_hub import constants, hf_api
from huggingface_hub.utils import _http

TOKEN, USER = "hf_test", "someone"
REPO = r"(?P<repo>[\w.-]+/[\w.-]+)"


def sha(content, kind=hashlib.sha1):
    return kind(content).hexdigest()


class Hub(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.repos, self.private, self.objects, self.commits = {}, set(), {}, []
        self.drops = None  # the name of the handler at which the connection is dropped

    def head(self, repo):
        return sha(repr(sorted((name, sha(content)) for name, content in self.repos[repo].items())).encode())


class Handler(BaseHTTPRequestHandler):
    routes = (
        ("POST", "/api/repos/create", "create"),
        ("POST", "/api/validate-yaml", "validate"),
        ("POST", f"/api/models/{REPO}/preupload/main", "preupload"),
        ("POST", rf"/{REPO}\.git/info/lfs/objects/batch", "batch"),
        ("PUT", r"/storage/(?P<oid>\w+)", "upload"),
        ("POST", f"/api/models/{REPO}/commit/main", "commit"),
        ("GET", rf"/api/models/{REPO}/tree/\w+(?P<folder>/.*)?", "tree"),
        ("GET", rf"/api/models/{REPO}(/revision/\w+)?", "info"),
        ("GET", rf"/{REPO}/resolve/\w+/(?P<name>.+)", "download"),
    )

    def route(self):
        method, path = self.command.replace("HEAD", "GET"), unquote(urlsplit(self.path).path)
        for verb, pattern, name in self.routes:
            if verb == method and (match := re.fullmatch(pattern, path)):
                if name == self.server.drops:
                    return None
                self.body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
                if verb == "POST" and name != "validate" and self.headers.get("Authorization") != f"Bearer {TOKEN}":
                    return self.reply({"error": "Invalid credentials in Authorization header"}, 401)
                if "repo" in match.groupdict() and match["repo"] not in self.server.repos:
                    return self.reply({"error": "Repository not found"}, 404, {"X-Error-Code": "RepoNotFound"})
                return getattr(self, name)(**match.groupdict())
        return self.reply({"error": f"No route for {method} {path}"}, 404)

    do_GET = do_HEAD = do_POST = do_PUT = route

    def reply(self, content, status=200, headers=()):
        body = content if isinstance(content, bytes) else json.dumps(content).encode()
        self.send_response(status)
        for header in {"Content-Type": "application/json", "Content-Length": len(body), **dict(headers)}.items():
            self.send_header(*header)
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)

    def log_message(self, *_):
        pass

    def create(self):
        request = json.loads(self.body)
        repo = f"{request.get('organization') or USER}/{request['name']}"
        if not repo.startswith(f"{USER}/"):
            return self.reply({"error": "You don't have the rights to create a model under this namespace"}, 403)
        status = 409 if repo in self.server.repos else 200
        self.server.repos.setdefault(repo, {})
        if status == 200 and (request.get("private") or request.get("visibility") == "private"):
            self.server.private.add(repo)
        return self.reply({"url": f"{self.server.url}/{repo}"}, status)

    def validate(self):
        metadata = yaml.safe_load(json.loads(self.body)["content"].split("---\n")[1])
        is_valid = metadata.get("pipeline_tag") in (None, "image-to-text", "object-detection")
        self.reply(
            {"errors": [] if is_valid else [{"message": "pipeline_tag is not valid"}]}, 200 if is_valid else 400
        )

    def preupload(self, repo):
        paths = [file["path"] for file in json.loads(self.body)["files"]]
        modes = {path: "lfs" if path.endswith(".safetensors") else "regular" for path in paths}
        self.reply({"files": [{"path": path, "uploadMode": modes[path], "shouldIgnore": False} for path in paths]})

    def batch(self, repo):
        objects = json.loads(self.body)["objects"]
        for item in objects:
            if item["oid"] not in self.server.objects:
                item["actions"] = {"upload": {"href": f"{self.server.url}/storage/{item['oid']}"}}
        self.reply({"transfer": "basic", "objects": objects})

    def upload(self, oid):
        if sha(self.body, hashlib.sha256) != oid:
            return self.reply({"error": "Wrong checksum"}, 400)
        self.server.objects[oid] = self.body
        return self.reply({})

    def commit(self, repo):
        files = dict(self.server.repos[repo])
        header, *lines = map(json.loads, self.body.splitlines())
        for key, value in ((line["key"], line["value"]) for line in lines):
            if key == "deletedFile":
                del files[value["path"]]
            else:
                is_lfs = key == "lfsFile"
                files[value["path"]] = (
                    self.server.objects[value["oid"]] if is_lfs else base64.b64decode(value["content"])
                )
        self.server.repos[repo] = files
        self.server.commits.append(header["value"]["summary"])
        head = self.server.head(repo)
        self.reply({"commitOid": head, "commitUrl": f"{self.server.url}/{repo}/commit/{head}"})

    def tree(self, repo, folder):
        files = {} if folder else self.server.repos[repo]
        self.reply(
            [{"type": "file", "path": name, "size": len(file), "oid": sha(file)} for name, file in files.items()]
        )

    def info(self, repo):
        siblings = [{"rfilename": name} for name in self.server.repos[repo]]
        self.reply(
            {"id": repo, "sha": self.server.head(repo), "siblings": siblings, "private": repo in self.server.private}
        )

    def download(self, repo, name):
        headers = {"X-Repo-Commit": self.server.head(repo)}
        if (content := self.server.repos[repo].get(name)) is None:
            return self.reply({"error": "Entry not found"}, 404, headers | {"X-Error-Code": "EntryNotFound"})
        return self.reply(content, headers=headers | {"ETag": sha(content)})


@contextmanager
def serving_hub(home):
    """Points this process's client, and that of any process it starts, at a new Hub. The user is logged in."""
    with Hub() as hub, pytest.MonkeyPatch.context() as patch:
        threading.Thread(target=hub.serve_forever, args=(0.01,), daemon=True).start()
        for name in [name for name in os.environ if name.startswith(("HF_", "HUGGING_FACE_"))]:
            patch.delenv(name)
        environment = {"HF_ENDPOINT": hub.url, "HF_HOME": home, "HF_TOKEN": TOKEN, "HF_HUB_DISABLE_XET": 1}
        for name, value in (environment | {"no_proxy": "127.0.0.1"}).items():
            patch.setenv(name, str(value))
        settings = {
            "ENDPOINT": hub.url,
            "HUGGINGFACE_CO_URL_TEMPLATE": hub.url + "/{repo_id}/resolve/{revision}/{filename}",
            "HF_HUB_CACHE": str(home / "hub"),
            "HF_TOKEN_PATH": str(home / "token"),
            "HF_HUB_DISABLE_XET": True,
            "HF_HUB_OFFLINE": False,
        }
        for name, value in settings.items():
            patch.setattr(constants, name, value)
        patch.setattr(hf_api.api, "endpoint", hub.url)
        patch.setattr("transformers.utils.hub._hf_api", None)  # a client that keeps its first endpoint
        patch.setattr(_http, "time", SimpleNamespace(**vars(time) | {"sleep": lambda _: None}))  # between retries
        try:
            yield hub
        finally:
            hub.shutdown()
