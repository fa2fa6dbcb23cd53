"""A Hub on the loopback interface, with the routes that hf-hub and huggingface_hub use.

A second port is the storage for large files, so that a test sees where a token goes. Xet clients
are given a `local://` CAS, which is a folder that they write by themselves: they make no request
for it, and send no telemetry. That folder is the script's argument.

The first line of output is the Hub's URL. Each line of input is then `[METHOD, ARGUMENTS...]` of
`Control`, and gets a line in reply. The server ends with its input.
"""

import base64
import hashlib
import json
import re
import struct
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import parse_qs, unquote, urlsplit

WRITER, READER = "Bearer hf_writer", "Bearer hf_reader"
PAGE, LARGE, PART = 7, 100_000, 300_000
POINTER = "version https://git-lfs.github.com/spec/v1\noid sha256:{oid}\nsize {size}\n"
REPO = r"(?P<kind>datasets/|models/|)(?P<id>[^/]+/[^/]+)"
CAS = Path(sys.argv[1])
XORBS, SHARDS = CAS / "xet/xorbs/xorbs", CAS / "xet/xorbs/shards"

repos, objects, parts, faults, log = {}, {}, {}, [], []
lock = threading.Lock()


class HttpError(Exception):
    """Its arguments are the status, the message and the headers."""


def require(holds, status, message, code=""):
    if not holds:
        raise HttpError(status, message, {"X-Error-Code": code})


def sha256(data):
    return hashlib.sha256(data).hexdigest()


def blob_id(data):
    return hashlib.sha1(b"blob %d\0" % len(data) + data).hexdigest()


def xet_hex(raw):
    """Xet prints a hash as four little-endian words."""
    return "".join(f"{word:016x}" for word in struct.unpack("<4Q", raw))


def xet_files():
    """The ranges of chunks of each file in the CAS, by its SHA-256."""
    files = {}
    for shard in SHARDS.glob("*.mdb"):
        data = shard.read_bytes()
        records = (data[start : start + 48] for start in range(48, len(data), 48))
        while (header := next(records))[:32] != b"\xff" * 32:
            flags, count = struct.unpack_from("<II", header, 32)
            ranges = [struct.unpack("<32s8xII", next(records)) for _ in range(count)]
            for _verification in range(count if flags >> 31 else 0):
                next(records)
            files[xet_hex(next(records)[:32])] = ranges
    return files


def stored_bytes(oid):
    """Like the Hub's bridge, this serves a Xet file to a plain GET. It cannot decompress."""
    if oid in objects:
        return objects[oid]
    chunks = []
    for xorb, first, end in xet_files()[oid]:
        with (XORBS / f"default.{xet_hex(xorb)}").open("rb") as file:
            for index in range(end):
                header = file.read(8)
                require(header[4] == 0, 501, "a compressed chunk")
                chunk = file.read(int.from_bytes(header[1:4], "little"))
                if index >= first:
                    chunks.append(chunk)
    return b"".join(chunks)


class Repo:
    """A commit maps each path to its git blob and, for a large file, its `oid` and `size`."""

    def __init__(self, private):
        self.private, self.commits, self.refs = private, {}, {}
        self.commit({".gitattributes": (b"*.gz filter=lfs\n", None)})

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

    def respond(self):
        self.body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.token, line = self.headers.get("Authorization"), f"{self.command} {self.path}"
        with lock:
            log.append(f"{line} {'with' if self.token else 'without'} token")
            fault = next(
                (f for f in faults if f["times"] and re.search(f["on"], line)), {"times": 1}
            )
            fault["times"] -= 1
            try:
                status, body, headers = self.route(fault)
            except HttpError as refusal:
                status, body, headers = refusal.args[0], {"error": refusal.args[1]}, refusal.args[2]
        headers |= fault.get("headers", {})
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

    do_GET = do_HEAD = do_POST = do_PUT = respond

    def route(self, fault):
        if "status" in fault:
            raise HttpError(fault["status"], f"not for {self.token}", {})
        if "race" in fault:
            Control.put(fault["race"], {"theirs.txt": "theirs"})
        for method, pattern, handle in self.routes():
            found = re.fullmatch(pattern, urlsplit(self.path).path)
            if found and method == self.command.replace("HEAD", "GET"):
                return handle(**found.groupdict())
        raise HttpError(404, "no such route", {})


class Storage(Handler):
    def routes(self):
        return [
            ("PUT", r"/store/(?P<oid>\w+)(/part/(?P<part>\d+))?", self.put),
            ("GET", r"/store/(?P<oid>\w+)", lambda oid: (200, stored_bytes(oid), {})),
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
            ("GET", rf"/api/{REPO}/xet-write-token/[^/]+", self.xet_token),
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
        repos.setdefault(key, Repo(asked.get("private") or asked.get("visibility") == "private"))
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
        for path, (blob, lfs) in files.items():
            rows.append({"type": "file", "path": path, "size": len(blob), "oid": blob_id(blob)})
            if lfs:
                rows[-1].update(size=lfs["size"], lfs={**lfs, "pointerSize": len(blob)})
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
        if "xet" in asked["transfers"]:
            return 200, {"transfer": "xet", "objects": asked["objects"]}, {}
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

    def xet_token(self, kind, id):
        self.repo(kind, id)
        require(self.token == WRITER, 403, "read only")
        return 200, {"casUrl": f"local://{CAS}", "accessToken": "xet", "exp": 2**40}, {}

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
                files[value["path"]] = base64.b64decode(value["content"]), None
                require(len(files[value["path"]][0]) <= LARGE, 400, "too large without LFS")
            elif key == "lfsFile":
                oid, size = value["oid"], value["size"]
                require(oid in objects or oid in xet_files(), 400, "not stored")
                pointer = POINTER.format(oid=oid, size=size).encode()
                files[value["path"]] = pointer, {"oid": oid, "size": size}
            else:
                require(
                    key == "deletedFile" and files.pop(value["path"], None), 404, "no such file"
                )
        commit = repo.commit(files)
        page = f"{hub}/{kind.removeprefix('models/')}{id}"
        return 200, {"commitOid": commit, "commitUrl": f"{page}/commit/{commit}"}, {}

    def resolve(self, kind, id, revision, path):
        repo = self.repo(kind, id)
        commit, files = repo.at(revision)
        require(unquote(path) in files, 404, "no such file", "EntryNotFound")
        (blob, lfs), headers = files[unquote(path)], {"X-Repo-Commit": commit}
        if not lfs:
            return 200, blob, {**headers, "ETag": f'"{blob_id(blob)}"'}
        headers |= {"X-Linked-Etag": f'"{lfs["oid"]}"', "X-Linked-Size": lfs["size"]}
        return 302, b"", {**headers, "Location": f"{storage}/store/{lfs['oid']}?signature=secret"}


class Control:
    @staticmethod
    def put(key, texts, private=True):
        """Commits any paths at all. A text of None deletes its file."""
        repo = repos.setdefault(key, Repo(private))
        files = repo.at("main")[1] | {p: (t and t.encode(), None) for p, t in texts.items()}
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
        return {p: lfs["oid"] if lfs else d.decode(errors="replace") for p, (d, lfs) in files}

    @staticmethod
    def xorbs():
        """The size of each block of chunks in the CAS, and when it was last written."""
        stats = (xorb.stat() for xorb in sorted(XORBS.glob("default.*")) if len(xorb.name) == 72)
        return [[stat.st_size, stat.st_mtime_ns] for stat in stats]

    @staticmethod
    def fault(fault):
        """Applies `status`, `headers`, `damage` or `race` to the next `times` matches of `on`."""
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
