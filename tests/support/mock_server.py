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


def usual_answer(body):
    """A text that depends on the whole request, with as many lines as were asked for."""
    mark = zlib.crc32(json.dumps(body, sort_keys=True).encode())
    if count := re.search(r"as (\d+) numbered lines", text_of(body["messages"][-1])):
        lines = [f"{n}. Scene {n} was number {mark}!" for n in range(1, int(count[1]) + 1)]
        return completion("**A day out**\n\n" + "\n".join(lines))
    return completion(f"We saw number {mark}! Then we left.")


class MockServer(ThreadingHTTPServer):
    """`answer` takes a request's body, and returns a completion, a status, or None as usual."""

    # With the usual five, a busy machine drops connections, which then look like time-outs.
    request_queue_size = 128

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}/v1"
        self.bodies, self.keys, self.answer = [], set(), lambda body: None
        self.at_once = self.most_at_once = self.delay = 0
        self.lock = threading.Lock()
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()

    def handle_error(self, request, address):
        """A client that timed out or was killed has hung up."""


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self._send(200, {"data": [{"id": "only-model"}]})

    def do_POST(self):
        server, body = self.server, json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        with server.lock:
            server.bodies.append(body)
            server.keys.add(self.headers["Authorization"])
            server.at_once += 1
            server.most_at_once = max(server.most_at_once, server.at_once)
        time.sleep(server.delay)
        answer = server.answer(body) or usual_answer(body)
        with server.lock:
            server.at_once -= 1
        if isinstance(answer, int):
            self._send(answer, {"error": {"message": f"No, {self.headers['Authorization']}"}})
        else:
            self._send(200, answer)

    def _send(self, status, value):
        data = json.dumps(value).encode()
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(data)))
        self.send_header("Retry-After-Ms", "1")
        self.end_headers()
        self.wfile.write(data)

    def log_message(self, *_):
        pass
