"""A Hub on the loopback interface, with the routes and fields that huggingface_hub 2.8 uses.

A second port is the storage for large files, so that a test sees where a token goes. The first
line of output is the Hub's URL. Each line of input is then `[METHOD, ARGUMENTS...]` of `Control`,
and gets a line in reply. The server ends with its input.
"""

import base64
import hashlib
import json
import re
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, unquote, urlsplit

WRITER, READER = "Bearer hf_writer", "Bearer hf_reader"
PAGE, LARGE, PART = 7, 100_000, 300_000
REPO = r"(?P<kind>datasets/|models/|)(?P<id>[^/]+/[^/]+)"

repos, objects, parts, faults, log = {}, {}, {}, [], []
lock = threading.Lock()


class Refusal(Exception):
    """Its arguments are the status, the message and the headers."""


def require(holds, status, message, code=""):
    if not holds:
        raise Refusal(status, message, {"X-Error-Code": code})


def sha256(data):
    return hashlib.sha256(data).hexdigest()


def blob_id(data):
    return hashlib.sha1(b"blob %d\0" % len(data) + data).hexdigest()


class Repo:
    """A commit maps each path to its bytes and whether they are in the storage."""

    def __init__(self, private):
        self.private, self.commits, self.refs = private, {}, {}
        self.commit({".gitattributes": (b"*.gz filter=lfs\n", False)})

    def commit(self, files):
        self.refs["main"] = blob_id(b"%d" % len(self.commits))
        self.commits[self.refs["main"]] = files
        return self.refs["main"]

    def at(self, revision):
        commit = self.refs.get(unquote(revision), revision)
        require(commit in self.commits, 404, "no such revision", "RevisionNotFound")
        return commit, dict(self.commits[commit])


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_):
        pass

    def answer(self):
        self.body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.token, line = self.headers.get("Authorization"), f"{self.command} {self.path}"
        with lock:
            log.append(f"{line} {'with' if self.token else 'without'} token")
            fault = next((f for f in faults if f["times"] and f["on"] in line), {"times": 1})
            fault["times"] -= 1
            try:
                status, body, headers = self.route(fault)
            except Refusal as refusal:
                status, body, headers = refusal.args[0], {"error": refusal.args[1]}, refusal.args[2]
        body = body if isinstance(body, bytes) else json.dumps(body).encode()
        self.send_response(status)
        for name, value in {**headers, "Content-Length": len(body)}.items():
            self.send_header(name, str(value))
        self.end_headers()
        if fault.get("damage"):
            body = {"cut": body[:-1], "flip": body[::-1]}[fault["damage"]]
            self.close_connection = fault["damage"] == "cut"
        if self.command != "HEAD":
            self.wfile.write(body)

    do_GET = do_HEAD = do_POST = do_PUT = answer

    def route(self, fault):
        if "status" in fault:
            raise Refusal(fault["status"], f"not for {self.token}", fault.get("headers", {}))
        if "race" in fault:
            Control.put(fault["race"], {"theirs.txt": "theirs"})
        for method, pattern, handle in self.routes():
            found = re.fullmatch(pattern, urlsplit(self.path).path)
            if found and method == self.command.replace("HEAD", "GET"):
                return handle(**found.groupdict())
        raise Refusal(404, "no such route", {})


class Storage(Handler):
    def routes(self):
        return [
            ("PUT", r"/store/(?P<oid>\w+)(/part/(?P<part>\d+))?", self.put),
            ("GET", r"/store/(?P<oid>\w+)", lambda oid: (200, objects[oid], {})),
        ]

    def put(self, oid, part):
        require("Content-Length" in self.headers, 411, "no length")
        if part:
            parts[oid, int(part)] = self.body
        else:
            require(sha256(self.body) == oid, 400, "wrong hash")
            objects[oid] = self.body
        return 200, b"", {"ETag": f'"{sha256(self.body)}"'}


class Hub(Handler):
    def routes(self):
        return [
            ("POST", "/api/repos/create", self.create),
            ("POST", "/api/validate-yaml", lambda: (200, {}, {})),
            ("GET", rf"/api/{REPO}(/revision/(?P<revision>[^/]+))?", self.info),
            ("GET", rf"/api/{REPO}/tree/(?P<revision>[^/]+)", self.tree),
            ("POST", rf"/api/{REPO}/preupload/main", self.preupload),
            ("POST", rf"/api/{REPO}/commit/main", self.commit),
            ("POST", rf"/{REPO}\.git/info/lfs/objects/batch", self.batch),
            ("POST", r"/complete/(?P<oid>\w+)", self.complete),
            ("POST", "/verify", self.verify),
            ("GET", rf"/{REPO}/resolve/(?P<revision>[^/]+)/(?P<path>.+)", self.resolve),
        ]

    def repo(self, kind, id):
        require(self.token in (None, READER, WRITER), 401, "Invalid credentials")
        repo = repos.get((kind or "models/") + id)
        visible = repo and (self.token or not repo.private)
        require(visible, 404 if self.token else 401, "no such repository", "RepoNotFound")
        require(self.command != "POST" or self.token == WRITER, 403, "read only")
        return repo

    def create(self):
        require(self.token == WRITER, 403, "read only")
        asked = json.loads(self.body)
        key = f"{asked.get('type', 'model')}s/{asked['organization']}/{asked['name']}"
        status = 409 if key in repos else 200
        repos.setdefault(key, Repo(asked.get("visibility") == "private"))
        return status, {"url": f"{hub}/{key.removeprefix('models/')}"}, {}

    def info(self, kind, id, revision):
        repo = self.repo(kind, id)
        return 200, {"id": id, "sha": repo.at(revision or "main")[0], "private": repo.private}, {}

    def tree(self, kind, id, revision):
        files, url = self.repo(kind, id).at(revision)[1], urlsplit(self.path)
        query = parse_qs(url.query.lower())
        require(query.get("recursive") == ["true"], 400, "only whole trees are listed")
        folders = sorted({path.rpartition("/")[0] for path in files} - {""})
        rows = [{"type": "directory", "path": path, "oid": "0" * 40} for path in folders]
        for path, (data, stored) in files.items():
            rows.append({"type": "file", "path": path, "size": len(data), "oid": blob_id(data)})
            if stored:
                lfs = {"oid": sha256(data), "size": len(data), "pointerSize": 130}
                rows[-1].update(oid=blob_id(repr(lfs).encode()), lfs=lfs)
        start = int(query.get("cursor", [0])[0])
        end = start + max(PAGE, len(rows) // 5)
        link = f'<{hub}{url.path}?recursive=true&cursor={end}>; rel="next"'
        return 200, rows[start:end], {"Link": link} if end < len(rows) else {}

    def preupload(self, kind, id):
        ignored = self.repo(kind, id).at("main")[1].get(".gitignore", (b"",))[0].decode().split()
        files = json.loads(self.body)["files"]
        require(len(files) <= 256, 413, "too many files")
        for file in files:
            large = file["size"] > LARGE or b"\0" in base64.b64decode(file["sample"])
            file["uploadMode"] = "lfs" if large or file["path"].endswith(".gz") else "regular"
            file["shouldIgnore"] = file["path"].rpartition("/")[2] in ignored
        return 200, {"files": files}, {}

    def batch(self, kind, id):
        self.repo(kind, id)
        require(self.headers["Accept"] == "application/vnd.git-lfs+json", 406, "not LFS")
        asked = json.loads(self.body)
        for each in (each for each in asked["objects"] if each["oid"] not in objects):
            require(each["size"] > 0, 422, "empty object")
            upload = {"href": f"{storage}/store/{each['oid']}"}
            if each["size"] > PART and "multipart" in asked["transfers"]:
                numbers = range(1, -(-each["size"] // PART) + 1)
                urls = {str(n): f"{upload['href']}/part/{n}" for n in numbers}
                header = {"chunk_size": str(PART), **urls}
                upload = {"href": f"{hub}/complete/{each['oid']}", "header": header}
            each["actions"] = {"upload": upload, "verify": {"href": f"{hub}/verify"}}
        return 200, {"objects": asked["objects"]}, {}

    def complete(self, oid):
        named = json.loads(self.body)["parts"]
        chunks = [parts[oid, part["partNumber"]] for part in named]
        require([p["etag"] for p in named] == [f'"{sha256(c)}"' for c in chunks], 400, "wrong ETag")
        require(sha256(b"".join(chunks)) == oid, 400, "wrong hash")
        objects[oid] = b"".join(chunks)
        return 200, {}, {}

    def verify(self):
        asked = json.loads(self.body)
        require(self.token == WRITER, 403, "read only")
        require(len(objects.get(asked["oid"], b"")) == asked["size"], 404, "not stored")
        return 200, {}, {}

    def commit(self, kind, id):
        repo = self.repo(kind, id)
        require(self.headers["Content-Type"] == "application/x-ndjson", 415, "not NDJSON")
        (head, files), (header, *lines) = repo.at("main"), map(json.loads, self.body.splitlines())
        require(header["key"] == "header" and header["value"]["summary"], 400, "no summary")
        require(header["value"].get("parentCommit", head) == head, 412, "the branch has moved")
        for key, value in ((line["key"], line["value"]) for line in lines):
            if key == "file":
                files[value["path"]] = base64.b64decode(value["content"]), False
                require(len(files[value["path"]][0]) <= LARGE, 400, "too large without LFS")
            elif key == "lfsFile":
                require(value["oid"] in objects, 400, "not stored")
                files[value["path"]] = objects[value["oid"]], True
            else:
                require(
                    key == "deletedFile" and files.pop(value["path"], None), 404, "no such file"
                )
        commit = repo.commit(files)
        page = f"{hub}/{kind.removeprefix('models/')}{id}"
        return 200, {"commitOid": commit, "commitUrl": f"{page}/commit/{commit}"}, {}

    def resolve(self, kind, id, revision, path):
        commit, files = self.repo(kind, id).at(revision)
        require(unquote(path) in files, 404, "no such file", "EntryNotFound")
        (data, stored), headers = files[unquote(path)], {"X-Repo-Commit": commit}
        if not stored:
            return 200, data, {**headers, "ETag": f'"{blob_id(data)}"'}
        headers |= {"X-Linked-Etag": f'"{sha256(data)}"', "X-Linked-Size": len(data)}
        return 302, b"", {**headers, "Location": f"{storage}/store/{sha256(data)}"}


class Control:
    @staticmethod
    def put(key, texts, private=True):
        """Commits any paths at all. A text of None deletes its file."""
        repo = repos.setdefault(key, Repo(private))
        files = repo.at("main")[1] | {p: (t and t.encode(), False) for p, t in texts.items()}
        return repo.commit({p: (d or b"", s) for p, (d, s) in files.items() if d is not None})

    @staticmethod
    def tag(key, name):
        repos[key].refs[name] = repos[key].refs["main"]

    @staticmethod
    def files(key, revision):
        """The text of each file, the hash of a large one, or None for no such repository."""
        if key not in repos:
            return None
        files = repos[key].at(revision)[1].items()
        return {p: sha256(d) if stored else d.decode(errors="replace") for p, (d, stored) in files}

    @staticmethod
    def fault(fault):
        """Has a `status`, a `damage` or a `race` meet the next `times` requests that hold `on`."""
        faults.append(fault)

    @staticmethod
    def requests():
        """Those since the last call."""
        lines, log[:] = log[:], []
        return lines


def start(handler):
    ThreadingHTTPServer.request_queue_size = 64
    server = ThreadingHTTPServer(("127.0.0.1", 0), handler)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    return f"http://127.0.0.1:{server.server_port}"


hub, storage = start(Hub), start(Storage)
print(json.dumps(hub), flush=True)
for command in sys.stdin:
    name, *arguments = json.loads(command)
    with lock:
        print(json.dumps(getattr(Control, name)(*arguments)), flush=True)
