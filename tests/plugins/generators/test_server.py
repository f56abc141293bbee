"""The connection to a server: what is sent, where it goes, what is recorded, and how it stops."""

import json
import signal
import subprocess
import sys
import threading
from collections import Counter
from functools import partial

import pytest

from storyctl_plugins.generators.chat import served
from storyctl_plugins.generators.chat.server import Server
from support.mock_server import MockServer, completion, schema_of, usual_answer

PHOTOS = ["data/red.png", "data/blue.png"]
KEY = "sk-test-0123456789"


@pytest.fixture
def other():
    with MockServer() as mock:
        yield mock
        mock.shutdown()


def test_openais_key_and_account_go_to_no_other_server(ask, server, monkeypatch):
    for name in ("API_KEY", "ORG_ID", "PROJECT_ID"):
        monkeypatch.setenv(f"OPENAI_{name}", KEY)
    monkeypatch.setenv("OPENAI_CUSTOM_HEADERS", f"X-Secret: {KEY}")
    assert ask(*PHOTOS).status == 0 and KEY not in "".join(server.headers)
    server.answer = lambda body: 401
    assert "--set generator.key_variable=NAME" in ask(*PHOTOS).stderr
    monkeypatch.setenv("OPENAI_BASE_URL", server.url)
    assert "variable OPENAI_API_KEY" in ask(*PHOTOS).stderr
    assert server.keys == {None, f"Bearer {KEY}"}


def test_a_named_key_goes_to_its_server_and_nowhere_else(
    ask, server, other, workspace, monkeypatch
):
    monkeypatch.setenv("LAB_KEY", KEY)
    flags = [*PHOTOS, "--set=generator.key_variable=LAB_KEY", "--mode=describe"]
    describer = f"--set=describer.endpoint={other.url}"
    outcomes = [ask(*flags, describer, "--output=out.json", "--html=out.html", "--json")]
    server.answer = lambda body: 401
    outcomes.append(ask(*flags))
    assert (server.keys, other.keys) == ({f"Bearer {KEY}"}, {None})
    assert [outcome.status for outcome in outcomes] == [0, 1] and "LAB_KEY" in outcomes[1].stderr
    assert not any(KEY in outcome.stdout + outcome.stderr for outcome in outcomes)
    assert not any(KEY.encode() in f.read_bytes() for f in workspace.rglob("*") if f.is_file())


def test_loopback_skips_the_proxy_and_any_other_proxy_is_named(ask, server, other, monkeypatch):
    for name in ("no_proxy", "NO_PROXY"):
        monkeypatch.delenv(name, raising=False)
    address = f"127.0.0.1:{other.server_port}"
    monkeypatch.setenv("http_proxy", f"http://me:secret@{address}")
    assert ask(*PHOTOS).status == 0 and len(server.bodies) == 2 and not other.headers
    # The same server now plays one on another machine.
    monkeypatch.setattr(f"{Server.__module__}._is_this_machine", lambda host: False)
    outcome = ask(*PHOTOS)
    assert f"through the proxy {address}," in outcome.stderr and "secret" not in outcome.stderr
    assert len(server.bodies) == len(other.bodies) == 2


def test_sampling_is_sent_in_full_and_recorded(ask, server):
    source = ask(*PHOTOS, "--temperature=0.8", "--json").json["source"]
    neutral = {"top_p": 1, "top_k": 0, "min_p": 0, "repetition_penalty": 1, "repeat_penalty": 1}
    assert (neutral | {"temperature": 0.8}).items() <= source["sampling"].items()
    assert all(source["sampling"].items() <= body.items() for body in server.bodies)


def strict_about(*fields):
    def answer(body):
        unknown = next((name for name in fields if name in body), None)
        return unknown and (400, f"Unsupported parameter: '{unknown}' is not supported here.")

    return answer


def test_fields_that_a_server_refuses_are_dropped_and_recorded(ask, server):
    refused = ["max_tokens", "min_p", "response_format", "temperature", "top_k"]
    server.answer = strict_about(*refused)
    outcome = ask(*PHOTOS, "--json")
    source = outcome.json["source"]
    assert source["refused_fields"] == refused and "temperature" not in source["sampling"]
    assert "cannot be asked greedily" in outcome.stderr
    assert len(server.bodies) == 5 + 2 and server.bodies[-1]["max_completion_tokens"] > 60


def test_a_setting_that_the_user_chose_is_never_dropped(ask, server):
    server.answer = strict_about("temperature")
    outcome = ask(*PHOTOS, "--temperature=0.5")
    assert outcome.status == 1 and "'temperature' is not supported" in outcome.stderr


def test_the_model_is_the_one_that_the_server_names(ask, server):
    server.model, flags = "small.gguf", ["--model=huge", "--mode=album", "--output=out.json"]
    # Requests arrive together, so their count cannot single one out.
    faults = iter([400])
    server.answer = lambda body: next(faults, None)
    assert ask(*flags).status == 1
    server.model, server.bodies, server.answer = "other.gguf", [], lambda body: None
    source = ask(*flags, "--json").json["source"]
    assert (source["options"]["model"], source["requested_model"]) == ("other.gguf", "huge")
    assert len(server.bodies) == 12


def test_a_prompt_that_does_not_fit_names_the_remedy(ask, server):
    server.answer = lambda body: (400, "request (900 tokens) exceeds the available context size")
    outcome = ask(*PHOTOS)
    assert outcome.status == 1 and "OLLAMA_CONTEXT_LENGTH" in outcome.stderr


def test_ollama_is_asked_in_its_own_api_and_may_drop_nothing(ask, server):
    server.pages["/api/version"] = {"version": "0.24.0"}
    message = {"content": json.dumps({"sentences": ["One.", "Two."]}), "thinking": "Hm."}
    server.answer = lambda body: {"message": message, "done": True, "done_reason": "stop"}
    [story] = ask(*PHOTOS, "--mode=album", "--json").json["stories"]
    [body] = server.bodies
    assert story["sentences"] == ["One.", "Two."] and server.paths == ["/api/chat"]
    assert (body["truncate"], body["shift"], len(body["messages"][0]["images"])) == (
        False,
        False,
        2,
    )
    assert body["format"]["required"] == ["sentences"] and body["options"]["repeat_penalty"] == 1


def test_ollama_behind_a_gateway_is_not_trusted_with_a_long_prompt(ask, server):
    server.answer = lambda body: usual_answer(body) | {"system_fingerprint": "fp_ollama"}
    assert ask(*PHOTOS, "--mode=album").status == 0
    assert "Ollama's own address" in ask(*PHOTOS * 4, "--mode=album").stderr


def test_the_schema_can_be_left_out(ask, server):
    assert ask(*PHOTOS, "--set=generator.omit=response_format").status == 0
    assert not any(schema_of(body) or "JSON" in json.dumps(body) for body in server.bodies)


def test_each_photo_is_decoded_once(ask, monkeypatch):
    opened, real = Counter(), served.open_shrunk
    monkeypatch.setattr(served, "open_shrunk", lambda p, size: opened.update([p]) or real(p, size))
    assert ask().status == 0 and set(opened.values()) == {1}


def test_a_time_out_bounds_a_reply_that_drips_and_the_retry_is_announced(ask, server):
    server.drip = 600
    outcome = ask(PHOTOS[0], "--model=m", "--set=generator.timeout=2", "--set=generator.retries=1")
    assert outcome.status == 1 and "did not answer in 2 s. Trying again (2 of 2)" in outcome.stderr


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
def test_ctrl_c_waits_for_no_reply_and_sends_nothing_more(server, stop):
    asked, released = threading.Event(), threading.Event()
    server.answer = lambda body: (asked.set(), released.wait(300), completion("Late."))[-1]
    command = f"-m storyctl sample --endpoint {server.url} --set generator.concurrency=1"
    # A shell's background job would otherwise inherit that Ctrl-C is ignored.
    heed = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)
    words = [sys.executable, *command.split()]
    with subprocess.Popen(words, stderr=subprocess.PIPE, preexec_fn=heed) as job:
        try:
            assert asked.wait(120)
            job.send_signal(stop)
            assert job.wait(100) != 0 and b"Traceback" not in job.stderr.read()
        finally:
            released.set()
    assert len(server.bodies) == 1


def test_it_works_where_an_event_loop_already_runs(server):
    import asyncio

    from storyctl.api import load

    async def cell():
        return load("m", endpoint=server.url).generate(PHOTOS)

    assert asyncio.run(cell()).sentences[0].startswith("We saw")
