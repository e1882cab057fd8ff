"""A model hub on the loopback interface, with a second server in the place of its content network."""

import hashlib
import json
import threading
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, quote, unquote, urlsplit

PAGE_ENTRIES = 4


@dataclass
class Seen:
    server: str  # "hub" or "cdn"
    method: str
    path: str
    authorization: str | None
    range: str | None


@dataclass
class Reply:
    status: int
    headers: dict
    body: bytes = b""
    cut_after: int | None = None  # The connection breaks after this many bytes of the body.


def is_large(name):
    return name.endswith((".safetensors", ".gguf", ".bin"))


def git_hash(data):
    return hashlib.sha1(b"blob %d\0" % len(data) + data).hexdigest()


def blob_hash(name, data):
    return hashlib.sha256(data).hexdigest() if is_large(name) else git_hash(data)


class MockHub:
    def __init__(self):
        self.revisions = {}  # (repo, branch or commit) -> commit
        self.commits = {}  # commit -> {name: bytes}
        self.gated = {}  # repo -> the token that opens it
        self.seen = []
        self.tamper = lambda seen, reply: reply  # Sees every reply before it is sent.
        self._servers = [self._start(name) for name in ("hub", "cdn")]
        self.url, self.cdn_url = (f"http://127.0.0.1:{server.server_port}" for server in self._servers)

    def close(self):
        for server in self._servers:
            server.shutdown()
            server.server_close()

    def publish(self, repo, files, branch="main"):
        commit = hashlib.sha1(str(len(self.commits)).encode()).hexdigest()
        self.commits[commit] = files
        self.revisions[repo, branch] = self.revisions[repo, commit] = commit
        return commit

    def downloaded(self):
        """The names of the files that were asked for, each as often as it was."""
        requests = [seen.path for seen in self.seen if seen.server == "hub" and seen.method == "GET"]
        return sorted(unquote(path.split("/", 5)[5]) for path in requests if "/resolve/" in path)

    def _start(self, name):
        hub = self

        class Handler(BaseHTTPRequestHandler):
            def do_GET(self):
                seen = Seen(name, self.command, self.path, self.headers["Authorization"], self.headers["Range"])
                hub.seen.append(seen)
                reply = hub.tamper(seen, hub._answer(seen))
                self.send_response(reply.status)
                for header, value in (reply.headers | {"Content-Length": len(reply.body)}).items():
                    self.send_header(header, value)
                self.end_headers()
                if self.command == "GET":
                    self.wfile.write(reply.body[: reply.cut_after])

            do_HEAD = do_GET

            def log_message(self, *arguments):
                pass

        server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        return server

    def _answer(self, seen):
        url = urlsplit(seen.path)
        parts = [unquote(part) for part in url.path.removeprefix("/api/models").split("/")[1:]]
        if len(parts) < 4 or (repo := "/".join(parts[:2]), "main") not in self.revisions:
            return Reply(401, {"X-Error-Message": "Invalid username or password."})
        commit = self.revisions.get((repo, parts[3]))
        if commit is None:
            return Reply(404, {"X-Error-Code": "RevisionNotFound"})
        if parts[2] == "revision":
            return Reply(200, {}, json.dumps({"id": repo, "sha": commit}).encode())
        if parts[2] == "tree":
            return self._listing(url, self.commits[commit])
        if seen.server == "hub" and repo in self.gated and seen.authorization != f"Bearer {self.gated[repo]}":
            return Reply(403 if seen.authorization else 401, {"X-Error-Code": "GatedRepo"})
        return self._file(seen, repo, commit, "/".join(parts[4:]))

    def _listing(self, url, files):
        first = int(parse_qs(url.query).get("cursor", ["0"])[0])
        entries = []
        for name, data in list(files.items())[first : first + PAGE_ENTRIES]:
            large = {"lfs": {"oid": blob_hash(name, data), "size": len(data), "pointerSize": 130}}
            entries.append({"type": "file", "path": name, "size": len(data), "oid": git_hash(data)})
            entries[-1] |= large if is_large(name) else {}
        more = {"Link": f'<{self.url}{url.path}?cursor={first + PAGE_ENTRIES}>; rel="next"'}
        return Reply(200, more if first + PAGE_ENTRIES < len(files) else {}, json.dumps(entries).encode())

    def _file(self, seen, repo, commit, name):
        data = self.commits[commit].get(name)
        if data is None:
            return Reply(404, {"X-Error-Code": "EntryNotFound", "X-Repo-Commit": commit})
        headers = {"X-Repo-Commit": commit, "ETag": f'"{blob_hash(name, data)}"'}
        if seen.server == "hub" and is_large(name):
            location = f"{self.cdn_url}/{repo}/resolve/{commit}/{quote(name)}"
            return Reply(
                302, headers | {"Location": location, "X-Linked-Etag": headers["ETag"], "X-Linked-Size": len(data)}
            )
        if seen.range is None:
            return Reply(200, headers, data)
        first = int(seen.range.removeprefix("bytes=").split("-")[0])
        return Reply(206, headers | {"Content-Range": f"bytes {first}-{len(data) - 1}/{len(data)}"}, data[first:])
