"""A chat server on this machine, whose faults a test decides."""

import json
import re
import threading
import time
import zlib
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


def text_of(message):
    content = message["content"]
    return content if isinstance(content, str) else " ".join(p.get("text", "") for p in content)


def photos_of(message):
    content = message["content"]
    return (
        []
        if isinstance(content, str)
        else [p["image_url"]["url"] for p in content if "image_url" in p]
    )


def completion(text, finish="stop", **message):
    choice = {"index": 0, "finish_reason": finish, "message": {"content": text, **message}}
    return {"choices": [choice], "usage": {"prompt_tokens": 10, "completion_tokens": 3}}


def schema_of(body):
    return body.get("response_format", {}).get("json_schema", {}).get("schema")


def usual_answer(body):
    """A text that depends on the whole request, in the form that was asked for."""
    mark = zlib.crc32(json.dumps(body, sort_keys=True).encode())
    if parts := (schema_of(body) or {}).get("properties"):
        count = parts.get("sentences", {}).get("minItems", 0)
        known = {
            "sentence": f"We saw number {mark}!",
            "sentences": [f"Scene {n} was number {mark}!" for n in range(1, count + 1)],
            "reason": "It has 5 sentences.",
            "rating": 3,
            "better": "A",
        }
        return completion(json.dumps({name: known[name] for name in parts}))
    if count := re.search(r"as (\d+) numbered lines", text_of(body["messages"][-1])):
        lines = [f"{n}. Scene {n} was number {mark}!" for n in range(1, int(count[1]) + 1)]
        return completion("**A day out**\n\n" + "\n".join(lines))
    return completion(f"We saw number {mark}!")


class MockServer(ThreadingHTTPServer):
    """A server whose `answer` takes a request's body, and returns None to answer as usual.

    It may also return a completion, a status, or a status with a message. Completions name `model`
    if that is set. `pages` are what it gives for GET, by path.
    """

    # With the usual five, a busy machine drops connections, which then look like time-outs.
    request_queue_size = 128

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}/v1"
        self.bodies, self.keys, self.answer = [], set(), lambda body: None
        self.at_once = self.most_at_once = self.delay = self.drip = 0
        self.model, self.headers, self.paths, self.pages = None, [], [], {}
        self.lock = threading.Lock()
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()

    def handle_error(self, request, address):
        """A client that timed out or was killed has hung up."""


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.headers.append(str(self.headers))
        self._send(200, self.server.pages.get(self.path, {"data": [{"id": "only-model"}]}))

    def do_POST(self):
        server, body = self.server, json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        with server.lock:
            server.bodies.append(body)
            server.paths.append(self.path)
            server.headers.append(str(self.headers))
            server.keys.add(self.headers["Authorization"])
            server.at_once += 1
            server.most_at_once = max(server.most_at_once, server.at_once)
        time.sleep(server.delay)
        answer = server.answer(body) or usual_answer(body)
        with server.lock:
            server.at_once -= 1
        if isinstance(answer, int):
            self._send(answer, {"error": {"message": f"No, {self.headers['Authorization']}"}})
        elif isinstance(answer, tuple):
            self._send(answer[0], {"error": {"message": answer[1]}})
        else:
            self._send(200, answer | ({"model": server.model} if server.model else {}), server.drip)

    def _send(self, status, value, drip=0):
        data = json.dumps(value).encode()
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(data) + drip))
        self.send_header("Retry-After-Ms", "1")
        self.end_headers()
        for _ in range(drip):
            self.wfile.write(b"\n")
            time.sleep(0.1)
        self.wfile.write(data)

    def log_message(self, *_):
        pass
