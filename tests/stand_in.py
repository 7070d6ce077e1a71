"""Just enough of the Hugging Face Hub, on the loopback address, for the real client to upload and download."""

import base64
import hashlib
import json
import re
import threading
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, unquote, urlsplit

WRITE_TOKEN, READ_TOKEN = "hf_writeWriteWriteWrite", "hf_readReadReadRead"


@dataclass
class Repo:
    commits: dict = field(default_factory=dict)  # from commit id to files, oldest first
    private: bool = False
    gated: bool = False

    @property
    def head(self):
        return list(self.commits)[-1]

    @property
    def files(self):
        return self.commits[self.head]

    def commit(self, files):
        merged = (self.files if self.commits else {}) | files
        self.commits[hashlib.sha1(repr(len(self.commits)).encode() + b"".join(merged.values())).hexdigest()] = merged
        return self


class Refusal(Exception):
    pass


class StandIn:
    def __init__(self):
        self.reset()
        server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        server.hub, self.url = self, f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, daemon=True).start()

    def reset(self):
        self.repos, self.blobs, self.requests = {}, {}, []
        self.faults = {}  # from a part of "METHOD path" to a status, or to None to drop the connection
        self.corrupt = False
        self.page = 1000  # the most files that one answer lists

    def add(self, name, files, **flags):
        self.repos[name] = Repo(**flags).commit(files)


class Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def serve(self):
        self.hub, path = self.server.hub, unquote(urlsplit(self.path).path)
        self.body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.token = self.headers.get("Authorization", "").removeprefix("Bearer ")
        request = f"{self.command} {path}"
        self.hub.requests.append(request)
        try:
            for part, status in self.hub.faults.items():
                if part in request:
                    if status is None:
                        return
                    raise Refusal(status, "")
            for pattern, method in ROUTES:
                if match := re.fullmatch(pattern, request):
                    return self.reply(200, *method(self, *match.groups()))
            raise Refusal(404, "EntryNotFound")
        except Refusal as refusal:
            self.reply(
                refusal.args[0], {"error": "refused", "url": self.hub.url + "/a/b"}, {"X-Error-Code": refusal.args[1]}
            )

    do_GET = do_HEAD = do_POST = do_PUT = serve

    def reply(self, status, content, headers=()):
        content = content if isinstance(content, bytes) else json.dumps(content).encode()
        self.send_response(status)
        for key, value in {"Content-Length": len(content), **dict(headers)}.items():
            self.send_header(key, str(value))
        self.end_headers()
        self.wfile.write(content * (self.command != "HEAD"))

    def repo(self, name):
        repo = self.hub.repos.get(name)
        if repo is None or (repo.private and self.token not in (WRITE_TOKEN, READ_TOKEN)):
            raise Refusal(404, "RepoNotFound")
        return repo

    def writer(self):
        if self.token != WRITE_TOKEN:
            raise Refusal(403 if self.token == READ_TOKEN else 401, "")

    def create(self):
        self.writer()
        asked = json.loads(self.body)
        name = f"{asked['organization']}/{asked['name']}"
        if name in self.hub.repos:
            raise Refusal(409, "")
        self.hub.add(
            name, {".gitattributes": b"\n"}, private=bool(asked.get("private") or asked.get("visibility") == "private")
        )
        return ({"url": f"{self.hub.url}/{name}"},)

    def info(self, name):
        repo = self.repo(name)
        siblings = []
        for path, content in repo.files.items():
            entry = {
                "rfilename": path,
                "size": len(content),
                "blobId": hashlib.sha1(b"blob %d\0" % len(content) + content).hexdigest(),
            }
            if path.endswith(".safetensors"):
                entry["lfs"] = {"sha256": hashlib.sha256(content).hexdigest(), "size": len(content), "pointerSize": 1}
            siblings.append(entry)
        return ({"id": name, "sha": repo.head, "private": repo.private, "siblings": siblings[: self.hub.page]},)

    def tree(self, name, revision):
        """In pages, as the Hub gives it."""
        paths = list(self.repo(name).commits[revision])
        start = int(parse_qs(urlsplit(self.path).query).get("cursor", [0])[0])
        page = [{"type": "file", "path": path, "size": 1, "oid": "0"} for path in paths[start : start + self.hub.page]]
        following = f"{self.hub.url}{urlsplit(self.path).path}?cursor={start + self.hub.page}"
        return page, {"Link": f'<{following}>; rel="next"'} if start + self.hub.page < len(paths) else {}

    def preupload(self):
        self.writer()
        paths = [file["path"] for file in json.loads(self.body)["files"]]
        mode = {True: "lfs", False: "regular"}
        return (
            {
                "files": [
                    {"path": p, "uploadMode": mode[p.endswith(".safetensors")], "shouldIgnore": False} for p in paths
                ]
            },
        )

    def batch(self):
        objects = json.loads(self.body)["objects"]
        upload = [each | {"actions": {"upload": {"href": f"{self.hub.url}/blobs/{each['oid']}"}}} for each in objects]
        return ({"transfer": "basic", "objects": upload},)

    def put(self, oid):
        self.hub.blobs[oid] = self.body[:-4] + b"\0\0\x80?" if self.hub.corrupt else self.body
        return ({},)

    def commit(self, name):
        self.writer()
        files = {}
        for line in map(json.loads, self.body.splitlines()):
            value = line["value"]
            if line["key"] in ("file", "lfsFile"):
                files[value["path"]] = (
                    self.hub.blobs[value["oid"]] if "oid" in value else base64.b64decode(value["content"])
                )
        head = self.repo(name).commit(files).head
        return ({"commitUrl": f"{self.hub.url}/{name}/commit/{head}", "commitOid": head},)

    def resolve(self, name, revision, path):
        repo = self.repo(name)
        commit = repo.head if revision == "main" else revision
        if repo.gated:
            raise Refusal(403, "GatedRepo")
        if path not in repo.commits[commit]:
            raise Refusal(404, "EntryNotFound")
        content = repo.commits[commit][path]
        return content, {"X-Repo-Commit": commit, "ETag": f'"{hashlib.sha256(content).hexdigest()}"'}


NAME = "([^/]+/[^/]+)"
ROUTES = [
    ("POST /api/repos/create", Handler.create),
    ("POST /api/validate-yaml", lambda _: ({"errors": [], "warnings": []},)),
    (f"GET /api/(?:models|datasets)/{NAME}(?:/revision/main)?", Handler.info),
    (f"GET /api/datasets/{NAME}/tree/([^/]+)", Handler.tree),
    ("POST /api/models/.+/preupload/main", Handler.preupload),
    (r"POST .+\.git/info/lfs/objects/batch", Handler.batch),
    ("PUT /blobs/(.+)", Handler.put),
    (f"POST /api/models/{NAME}/commit/main", Handler.commit),
    (f"(?:HEAD|GET) (?:/datasets)?/{NAME}/resolve/([^/]+)/(.+)", Handler.resolve),
]
