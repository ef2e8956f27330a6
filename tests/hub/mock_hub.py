"""A Hugging Face hub on loopback, with a second port that stands for its CDN."""

import hashlib
import json
import ssl
import threading
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import quote, unquote, urlsplit

REPO = "org/model"


def is_large(name):
    return name.lower().endswith((".safetensors", ".gguf"))


def git_sha1(data):
    return hashlib.sha1(b"blob %d\0" % len(data) + data).hexdigest()


def digest(name, data):
    return hashlib.sha256(data).hexdigest() if is_large(name) else git_sha1(data)


@dataclass
class Request:
    on_cdn: bool
    method: str
    path: str
    authorization: str | None
    range: str | None


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *args):
        pass

    def handle(self):
        try:
            super().handle()
        except (ConnectionError, ssl.SSLError):
            self.close_connection = True

    def reply(self, status, body=b"", headers=None, cut_at=None):
        self.send_response(status)
        for name, value in ({"Content-Length": len(body)} | (headers or {})).items():
            self.send_header(name, value)
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body[:cut_at])
        self.close_connection = cut_at is not None

    def send_file(self, data, headers=None, cut_after=None):
        start = int(self.headers.get("Range", "bytes=0-")[len("bytes=") : -1])
        headers = dict(headers or {})
        if start:
            headers["Content-Range"] = f"bytes {start}-{len(data) - 1}/{len(data)}"
        self.reply(206 if start else 200, data[start:], headers, cut_after)

    def do_HEAD(self):
        self.do_GET()

    def do_GET(self):
        hub = self.server.hub
        path = unquote(urlsplit(self.path).path)
        on_cdn = self.server is hub.cdn
        hub.requests.append(
            Request(
                on_cdn, self.command, path, self.headers["Authorization"], self.headers["Range"]
            )
        )
        for fault in hub.faults:
            method, ending, act = fault
            if method == self.command and path.endswith(ending):
                hub.faults.remove(fault)
                return act(self)
        if on_cdn:  # its URLs are signed for GET alone, and its tags are no checksums
            signed = self.command == "GET"
            return self.send_file(hub.files[path[1:]], {"ETag": "x"}) if signed else self.reply(403)
        if hub.token and self.headers["Authorization"] != f"Bearer {hub.token}":
            return self.reply(401)
        return self.serve_hub(hub, path)

    def serve_hub(self, hub, path):
        if path in (f"/api/models/{REPO}/revision/main", f"/api/models/{REPO}"):
            siblings = [{"rfilename": name} for name in hub.files]
            info = {"id": REPO, "sha": hub.commit, "siblings": siblings}
            return self.reply(200, json.dumps(info).encode())
        if path.startswith(f"/api/models/{REPO}/tree/"):
            return self.reply(200, json.dumps(hub.tree()).encode())
        for revision in ("main", hub.commit):
            name = path.removeprefix(f"/{REPO}/resolve/{revision}/")
            if name in hub.files:
                return self.resolve(hub, name)
        name = path.removeprefix("/api/resolve-cache/")
        if name in hub.files:
            return self.send_file(hub.files[name], hub.metadata(name, "ETag"))
        return self.reply(404)

    def resolve(self, hub, name):
        if not hub.redirects:
            return self.send_file(hub.files[name], hub.metadata(name, "ETag"))
        headers = hub.metadata(name, "X-Linked-Etag")
        if is_large(name):
            headers["X-Linked-Size"] = len(hub.files[name])
            headers["Location"] = f"{hub.cdn_url}/{quote(name)}?signature=hidden"
            return self.reply(302, b"Found", headers)
        headers["Location"] = f"/api/resolve-cache/{quote(name)}"
        return self.reply(307, b"Temporary Redirect", headers)


class MockHub:
    """Serves `files`. Without `redirects` it answers every request itself, as a mirror does."""

    def __init__(self, certificate=None):
        self.files = {}
        self.redirects = True
        self.token = None
        self.requests = []
        self.faults = []
        self.closing = threading.Event()
        self.main, self.url = self.listen(certificate)
        self.cdn, self.cdn_url = self.listen()

    def listen(self, certificate=None):
        server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        server.hub = self
        if certificate:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(certificate)
            server.socket = context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=(0.005,), daemon=True).start()
        return server, f"{'https' if certificate else 'http'}://127.0.0.1:{server.server_port}"

    def close(self):
        self.closing.set()
        for server in (self.main, self.cdn):
            server.shutdown()
            server.server_close()

    @property
    def commit(self):
        return git_sha1(repr(sorted((n, git_sha1(d)) for n, d in self.files.items())).encode())

    def metadata(self, name, etag_header):
        return {etag_header: f'"{digest(name, self.files[name])}"', "X-Repo-Commit": self.commit}

    def tree(self):
        entries = []
        for name, data in self.files.items():
            entries.append({"type": "file", "path": name, "size": len(data), "oid": git_sha1(data)})
            if is_large(name):
                lfs = {"oid": digest(name, data), "size": len(data), "pointerSize": 134}
                entries[-1]["lfs"] = lfs
        return entries

    def once(self, method, path_ending, act):
        """The next such request is answered by act(handler)."""
        self.faults.append((method, path_ending, act))

    def downloads(self):
        return [r.path for r in self.requests if r.method == "GET" and "/resolve/" in r.path]
