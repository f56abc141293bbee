"""What a user is told when the hub refuses. The hub is a mock on this machine."""

import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from huggingface_hub import constants

from storyctl.api import StoryctlError, find_model
from support.toys import free_port

ANSWERS = {
    "gated": (401, "GatedRepo"),
    "absent": (404, "RepoNotFound"),
    "moved-on": (404, "RevisionNotFound"),
    "busy": (429, None),
    "down": (503, None),
}


class Hub(BaseHTTPRequestHandler):
    def do_HEAD(self):
        status, code = ANSWERS[self.path.split("/")[2]]
        self.send_response(status)
        self.send_header("Content-Length", "0")
        if code:
            self.send_header("X-Error-Code", code)
        self.end_headers()

    def log_message(self, *_):
        pass


@pytest.fixture
def point_at(monkeypatch, tmp_path):
    def point(port):
        url = f"http://127.0.0.1:{port}"
        template = url + "/{repo_id}/resolve/{revision}/{filename}"
        monkeypatch.setattr(constants, "ENDPOINT", url)
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path))
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)

    return point


def refusal(name, revision=None):
    with pytest.raises(StoryctlError) as caught:
        find_model(name, revision)
    return str(caught.value)


@pytest.mark.parametrize(
    ("name", "reason", "advice"),
    [
        ("gated", "it is gated", "Accept its terms"),
        ("absent", "no such public model", "Check the name"),
        ("moved-on", "no revision v2", "branches, tags or commits"),
        ("busy", "too many requests", "Wait"),
        ("down", "answered 503", "later"),
    ],
)
def test_each_refusal_has_its_own_advice(point_at, name, reason, advice):
    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        point_at(server.server_port)
        message = refusal(f"lab/{name}", "v2")
        server.shutdown()
    assert f"lab/{name}" in message and reason in message and advice in message
    assert "offline" not in message


def test_no_network_and_offline_mode_are_told_apart(point_at, monkeypatch):
    point_at(free_port())
    assert "cannot be reached" in (message := refusal("lab/any")) and "hf download" in message
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    assert "HF_HUB_OFFLINE is set" in refusal("lab/any")
    assert "not a model's name" in refusal("no such name!")
