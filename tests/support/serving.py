"""Starts `millrace serve` on a free loopback port, and talks to it with and without OpenAI's client."""

import contextlib
import http.client
import json
import os
import re
import socket
import subprocess
import tempfile
import time
from pathlib import Path

from jobs import last_wins

TOY_FLAGS = ["--load-format=dummy", "--device=cpu", "--threads=1", "--served-model-name=toy"]


def wait_for(condition, seconds=120):
    """The first true value of `condition`. The limit is only there so that a hang fails."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.02)
    return value


class Server:
    """On leaving its `with` block, the server must stop cleanly: that is where a sanitizer reports leaks."""

    def __init__(self, build_dir, model, state_dir, *flags, key=None, program="millrace", **options):
        self.key = key
        self.folder = tempfile.TemporaryDirectory()
        self.log = Path(self.folder.name) / "log"
        environment = {name: value for name, value in os.environ.items() if not name.endswith("_API_KEY")}
        command = [build_dir / program, "serve", model, *last_wins(["--port=0", "--state-dir", state_dir, *flags])]
        with self.log.open("w") as log:
            command += ["--api-key", key] if key else []
            self.process = subprocess.Popen(command, stderr=log, **{"env": environment} | options)
        self.port = int(wait_for(self.find_port)[1])
        self.url = f"http://127.0.0.1:{self.port}"

    def find_port(self):
        assert self.process.poll() is None, self.log.read_text()
        return re.search(r"at http://[\d.]+:(\d+)/v1\n", self.log.read_text())

    def __enter__(self):
        return self

    def __exit__(self, *_):
        with self.folder:
            if self.process.returncode is None:
                self.process.terminate()
                try:
                    assert self.process.wait(120) == 0, self.log.read_text()
                finally:
                    self.kill()

    def kill(self):
        self.process.kill()
        self.process.wait()

    def client(self):
        import openai

        direct = openai.DefaultHttpxClient(trust_env=False)
        return openai.OpenAI(base_url=f"{self.url}/v1", api_key=self.key or "none", max_retries=0, http_client=direct)

    def request(self, method, path, body=None, headers=None):
        """The status, and the body: parsed if it is JSON."""
        headers = {"Authorization": f"Bearer {self.key}"} if headers is None else headers
        with contextlib.closing(http.client.HTTPConnection("127.0.0.1", self.port, timeout=120)) as connection:
            connection.request(method, path, json.dumps(body) if isinstance(body, dict) else body, headers)
            response = connection.getresponse()
            is_json = response.headers["Content-Type"] == "application/json"
            return response.status, json.load(response) if is_json else response.read().decode()

    def connect(self):
        return socket.create_connection(("127.0.0.1", self.port), timeout=120)

    def post_bytes(self, path, body, version="1.1"):
        text = json.dumps(body)
        head = f"POST {path} HTTP/{version}\r\nAuthorization: Bearer {self.key}\r\nContent-Length: {len(text)}\r\n\r\n"
        return (head + text).encode()

    def metric(self, name):
        page = self.request("GET", "/metrics")[1]
        return sum(map(float, re.findall(rf"^{name}{{.*}} (\S+)$", page, re.MULTILINE)))

    def is_idle(self):
        return self.metric("millrace:open_sequences") == 0 and self.metric("millrace:kv_cache_used_pages") == 0


def read_to_end(connection):
    return b"".join(iter(lambda: connection.recv(65536), b""))
