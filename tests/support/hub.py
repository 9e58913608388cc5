"""A small server with the Hugging Face hub's API for reading, on loopback. Tests use it with the real client."""

import contextlib
import hashlib
import importlib
import json
import os
import re
import threading
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote

TOKEN = "hf_OnlyTheNotebookKnowsThis"
_NAME = r"(?P<name>[^/]+/[^/]+)"
_INFO = re.compile(rf"/api/(?P<kind>models|datasets)/{_NAME}(?:/(?P<action>revision|tree)/(?P<revision>[^/]+)/?)?")
_FILE = re.compile(rf"/(?:(?P<kind>datasets)/)?{_NAME}/(?P<action>resolve)/(?P<revision>[^/]+)/(?P<path>.+)")


@dataclass
class Repository:
    access: str  # public, gated or private
    commits: dict = field(default_factory=dict)
    references: dict = field(default_factory=dict)


class Hub:
    def __init__(self):
        self.requests = []
        self.downloaded = []
        self.on_download = lambda handler: None  # returns True if it has answered
        self._repositories = {}
        hub = self

        class Handler(BaseHTTPRequestHandler):
            def do_GET(self):
                hub.requests.append(self.path)
                hub._answer(self)

            do_HEAD = do_GET

            def reply(self, status, body=b"", **headers):
                self.send_response(status)
                for name, value in {"Content_Length": len(body), **headers}.items():
                    self.send_header(name.replace("_", "-"), str(value))
                self.end_headers()
                self.wfile.write(body if self.command == "GET" else b"")

            def log_message(self, *_):
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self._server.handle_error = lambda *_: None  # an interrupted client hangs up
        self.url = f"http://127.0.0.1:{self._server.server_address[1]}"
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()

    def push(self, name, files, revision="main", access="public"):
        """A dataset's name starts with datasets/. Returns the commit, which has those files alone."""
        key = name if name.startswith("datasets/") else f"models/{name}"
        repository = self._repositories.setdefault(key, Repository(access))
        commit = _hash(repr([(path, _hash(content)) for path, content in files.items()]).encode())
        repository.commits[commit], repository.references[revision] = dict(files), commit
        return commit

    def close(self):
        self._server.shutdown()
        self._server.server_close()

    def _answer(self, request):
        path = request.path.partition("?")[0]
        route = _INFO.fullmatch(path) or _FILE.fullmatch(path)
        repository = route and self._repositories.get(f"{route['kind'] or 'models'}/{route['name']}")
        token = request.headers.get("Authorization", "").removeprefix("Bearer ")
        if not repository or (repository.access == "private" and token != TOKEN):
            return request.reply(404 if token else 401, X_Error_Code="RepoNotFound")
        revision = unquote(route["revision"] or "main")
        if (commit := repository.references.get(revision, revision)) not in repository.commits:
            return request.reply(404, X_Error_Code="RevisionNotFound")
        files = repository.commits[commit]
        if route["action"] == "tree":
            tree = [{"type": "file", "path": name, "size": len(it), "oid": _hash(it)} for name, it in files.items()]
            return request.reply(200, json.dumps(tree).encode())
        if route["action"] != "resolve":
            about = {"id": route["name"], "sha": commit, "pipeline_tag": "text-generation"}
            return request.reply(200, json.dumps(about).encode())
        name = unquote(route["path"])
        if repository.access == "gated" and token != TOKEN and name != "README.md":
            return request.reply(403 if token else 401, X_Error_Code="GatedRepo")
        if name not in files:
            return request.reply(404, X_Error_Code="EntryNotFound", X_Repo_Commit=commit)
        if request.command == "GET":
            self.downloaded.append(name)
            if self.on_download(request):
                return None
        return request.reply(200, files[name], X_Repo_Commit=commit, ETag=f'"{_hash(files[name])}"')


def _hash(content):
    return hashlib.sha1(content).hexdigest()


@contextlib.contextmanager
def as_the_hub(monkeypatch):
    """For this process and what it starts, with an empty cache and no token."""
    for name in [name for name in os.environ if name.startswith(("HF_", "HUGGING"))]:
        monkeypatch.delenv(name)
    with contextlib.closing(Hub()) as hub:
        for name, value in {"HF_ENDPOINT": hub.url, "HF_HUB_DISABLE_TELEMETRY": "1"}.items():
            monkeypatch.setenv(name, value)
        read_variables()
        yield hub


def read_variables():
    """huggingface_hub does so only when it is imported."""
    importlib.reload(importlib.import_module("huggingface_hub.constants"))
