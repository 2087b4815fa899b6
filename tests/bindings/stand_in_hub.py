"""The routes of the hub that uploading and downloading a model use, for one private repository."""

import base64
import hashlib
import json
import secrets
from http.server import BaseHTTPRequestHandler
from urllib.parse import unquote

TOKEN = "hf_stand_in"
LARGE_ENDINGS = (".gguf", ".onnx", ".safetensors")


class Hub(BaseHTTPRequestHandler):
    commits: dict
    objects: dict
    store_is_full: bool

    @classmethod
    def empty(cls):
        return type("EmptyHub", (cls,), {"commits": {}, "objects": {}, "store_is_full": False})

    def answer(self, status, body=b"", headers=None):
        body = body if isinstance(body, bytes) else json.dumps(body).encode()
        self.send_response(status)
        for name, value in {"content-length": len(body), **(headers or {})}.items():
            self.send_header(name, str(value))
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)

    def body(self):
        return self.rfile.read(int(self.headers["content-length"]))

    def has_token(self):
        return self.headers["authorization"] == f"Bearer {TOKEN}"

    def do_GET(self):
        if not self.has_token():
            return self.answer(401)
        revision, name = self.path.split("/resolve/")[1].split("/", 1)
        commit = next(reversed(self.commits), None) if revision == "main" else revision
        content = self.commits.get(commit, {}).get(unquote(name))
        if content is None:
            return self.answer(404)
        self.answer(200, content, {"x-repo-commit": commit, "etag": hashlib.sha256(content).hexdigest()})

    do_HEAD = do_GET

    def do_PUT(self):
        content = self.body()
        if self.store_is_full:
            return self.answer(403, {"error": "the storage is full"})
        self.objects[hashlib.sha256(content).hexdigest()] = content
        self.answer(200)

    def do_POST(self):
        lines = [json.loads(line) for line in self.body().splitlines()]
        if not self.has_token():
            self.answer(401, {"error": "Invalid credentials"})
        elif self.path == "/api/repos/create":
            self.answer(409 if self.commits else 200 if lines[0]["private"] else 400, {})
        elif "/preupload/" in self.path:
            modes = {True: "lfs", False: "regular"}
            names = [file["path"] for file in lines[0]["files"]]
            files = [{"path": name, "uploadMode": modes[name.endswith(LARGE_ENDINGS)]} for name in names]
            self.answer(200, {"files": files})
        elif self.path.endswith(".git/info/lfs/objects/batch"):
            self.answer(200, {"objects": [self.with_actions(one) for one in lines[0]["objects"]]})
        elif "/commit/" in self.path:
            self.commit(lines)
        else:
            self.answer(404)

    def with_actions(self, wanted):
        if wanted["oid"] in self.objects:
            return wanted
        return wanted | {"actions": {"upload": {"href": f"http://{self.headers['host']}/store"}}}

    def commit(self, lines):
        files = dict(next(reversed(self.commits.values()), {}))
        for line in lines:
            value = line["value"]
            if line["key"] == "file":
                files[value["path"]] = base64.b64decode(value["content"])
            elif line["key"] == "lfsFile":
                files[value["path"]] = self.objects[value["oid"]]
            elif line["key"] == "deletedFile":
                del files[value["path"]]
        commit = secrets.token_hex(20)
        self.commits[commit] = files
        self.answer(200, {"commitOid": commit})
