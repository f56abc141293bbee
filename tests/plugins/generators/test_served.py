import base64
import io
import json
from collections import Counter

import pytest
from PIL import Image

from storyctl.testing import check_generator
from storyctl_plugins.generators.chat.served import ServedGenerator
from support.described import change_lines
from support.mock_server import completion, photos_of, text_of
from support.toys import free_port


def test_it_keeps_the_contract(server):
    assert check_generator(ServedGenerator, endpoint=server.url, mode="album") is None


@pytest.mark.parametrize(
    ("mode", "requests", "photos"),
    [("photo", 30, {1}), ("album", 12, {2, 3}), ("describe", 12, {0})],
)
def test_each_mode_gives_a_sentence_for_each_photo(ask, server, mode, requests, photos):
    outcome = ask("--mode", mode, "--json")
    stories, source = outcome.json["stories"], outcome.json["source"]
    assert all(len(story["sentences"]) == len(story["photos"]) for story in stories)
    assert all(sentence[0] in "WS" for story in stories for sentence in story["sentences"])
    assert "unaligned" not in source
    assert len(server.bodies) == requests and source["options"]["model"] == "only-model"
    assert {len(photos_of(body["messages"][-1])) for body in server.bodies} == photos
    assert source["tokens"] == {"read": 10 * requests, "written": 3 * requests}
    assert f"to {server.url}, on this machine" in outcome.stderr


@pytest.mark.parametrize("mode", ["photo", "album", "describe"])
def test_the_note_and_the_tone_reach_the_story_and_not_the_descriptions(ask, server, mode):
    flags = ["--about=Ada turns six", "--tone=warm", "--mode", mode]
    assert ask("data/red.png", "data/blue.png", *flags).status == 0
    *earlier, last = (json.dumps(body["messages"]) for body in server.bodies)
    assert last.count("Ada turns six") == 1 and "Make it warm." in last
    assert all(("Ada" in text) == (mode == "photo") for text in earlier)


def test_requests_are_concurrent_up_to_the_limit(ask, server):
    server.delay = 0.3
    assert ask("--mode=describe", "--set=generator.concurrency=6").status == 0
    assert 1 < server.most_at_once <= 6


def test_the_server_describes_photos_that_have_no_description(ask, server):
    [story] = ask("data/red.png", "data/blue.png", "--mode=describe", "--json").json["stories"]
    assert [len(photos_of(body["messages"][-1])) for body in server.bodies] == [1, 1, 0]
    assert story["descriptions"][1] in text_of(server.bodies[-1]["messages"][-1])


def test_examples_come_from_the_training_split_and_templates_are_filled(ask, server, workspace):
    change_lines(workspace, lambda r: r | {"photos": [f"{r['split']}/{p}" for p in r["photos"]]})
    prompt = "{count} lines, as {count} numbered lines {of} JSON: {descriptions}"
    source = ask("--mode=describe", "--examples=2", "--prompt", prompt, "--json").json["source"]
    assert [int(name) // 2 % 5 < 3 for name in source["options"] and source["examples"]] == [
        True
    ] * 2
    messages = server.bodies[0]["messages"]
    assert [m["role"] for m in messages] == ["user", "assistant"] * 2 + ["user"]
    assert "numbered lines {of} JSON: 1. It is" in messages[-1]["content"]
    assert messages[1]["content"].startswith("1. ")


@pytest.fixture
def tries(server, workspace):
    """Has the server fail on some albums, each in its own way, and counts the requests."""
    change_lines(
        workspace, lambda r: r | {"descriptions": [f"Album {r['id']}."] * len(r["photos"])}
    )
    tries = Counter()

    def answer(body):
        name = text_of(body["messages"][-1]).split("Album ")[1].partition(".")[0]
        tries[name] += 1
        return {
            "8": 429 if tries[name] < 3 else None,
            "9": 500 if tries[name] < 2 else None,
            "18": 500 if tries[name] < 4 else None,
            "28": completion(""),
            "29": completion("I'm sorry, but I can't help with that."),
            "38": completion(None, refusal="No."),
            "39": completion("1. We came.\n2. We saw.\n3. We then", "length"),
            "48": completion("It was all one long day."),
        }.get(name)

    server.answer = answer
    return tries


FLAGS = ["--mode=describe", "--output=out.json", "--set=generator.retries=2"]


def test_a_failure_saves_nothing_and_a_repeat_asks_only_for_the_rest(ask, server, workspace, tries):
    (saved := workspace / "out.json").write_text("an earlier, complete file")
    outcome = ask(*FLAGS, "--json")
    assert (outcome.status, outcome.stdout) == (1, "") and "earlier" in saved.read_text()
    assert [tries[name] for name in ("8", "9", "18")] == [3, 2, 3]
    reasons = [
        "18: the server answered 500",
        "28: the answer was empty",
        "29, 38: the model refused",
    ]
    reasons += ["39: the model reached its limit", "48: the answer was not the 2 sentences"]
    for words in ["6 of 12 stories failed", "answered 429. Trying again (2 of 3)", *reasons]:
        assert words in outcome.stderr
    server.answer, server.bodies = lambda body: None, []
    assert "faults" not in ask(*FLAGS, "--json").json["source"]
    assert len(server.bodies) == 6 and not list(workspace.glob("*.partial"))


def test_a_models_refusals_can_be_accepted_but_not_a_servers_faults(ask, storyctl, tries):
    assert "1 of 12 stories failed" in ask(*FLAGS, "--accept-refusals").stderr
    outcome = ask(*FLAGS, "--accept-refusals", "--json")
    assert outcome.json["source"]["faults"].keys() == {"28", "29", "38", "39", "48"}
    assert "Left empty, because the model refused: 29, 38" in outcome.stderr
    warnings = storyctl("score", "out.json", "--metric=bleu-1", "--protocol=vist-sequence").stderr
    assert all(name in warnings for name in ("28", "29", "38", "39", "48"))


def test_a_description_that_fails_is_no_bad_photo_unless_that_is_accepted(ask, server, workspace):
    change_lines(workspace, lambda r: r | {"descriptions": None})
    server.answer = lambda body: (
        completion(None, refusal="No.") if body == server.bodies[0] else None
    )
    outcome = ask("--mode=describe")
    assert outcome.status == 1 and "1 of 5 descriptions failed" in outcome.stderr
    assert ask("--mode=describe", "--accept-refusals", "--json").json["source"]["stand_ins"]


def test_a_photo_is_sent_small_and_without_its_metadata(ask, server, workspace):
    (exif := Image.Exif())[0x010F] = "A private camera"
    Image.new("RGB", (2000, 1000)).save(workspace / "big.jpg", exif=exif, comment="private")
    assert ask("big.jpg", "--sentences=2").status == 0
    sent = base64.b64decode(photos_of(server.bodies[0]["messages"][0])[0].partition(",")[2])
    assert Image.open(io.BytesIO(sent)).size == (768, 384) and b"private" not in sent


def test_samples_differ_and_search_settings_are_sent_or_refused(ask, server):
    stories = ask("data/red.png", "data/blue.png", "--samples=3", "--top-p=0.9", "--json").json
    assert len({json.dumps(story["sentences"]) for story in stories["stories"]}) == 3
    assert {body["top_p"] for body in server.bodies} == {0.9}
    assert "cannot honour search.beam" in ask("--beam=3").stderr


@pytest.mark.parametrize(
    ("url", "message"),
    [
        ("localhost:8000", "must be a plain URL"),
        ("http://me:secret@127.0.0.1/v1", "no key or password"),
        ("http://127.0.0.1:{port}/v1", "could not be reached"),
    ],
)
def test_a_bad_endpoint_is_a_short_error(storyctl, url, message):
    flags = ["--model=m", "--set=generator.retries=0"]
    outcome = storyctl("sample", "--endpoint", url.format(port=free_port()), *flags)
    assert outcome.status == 1 and message in outcome.stderr and "secret" not in outcome.stderr
