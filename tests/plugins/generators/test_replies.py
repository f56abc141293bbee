"""What served models really say: only the answer is taken, and anything doubtful is a failure."""

import json

import pytest

from storyctl.text.markup import opens_reasoning
from storyctl_plugins.generators.chat.answers import Expected, Reply
from support.mock_server import completion, photos_of, schema_of, text_of

PHOTOS = ["data/red.png", "data/blue.png"]
LINE = "The kite rose over the dunes."


def read(text, count=1, *, cut=False, strict=True, max_length=60):
    expected = Expected(count=count, max_length=max_length, is_a_list=count > 1)
    return expected.read(Reply(text, cut, is_strict=strict))


@pytest.mark.parametrize("strict", [True, False])
@pytest.mark.parametrize(
    "layout",
    [
        "{}",
        "Of course! {}",
        "Alright, here is the first sentence of the story:\n\n{}",
        "Here\u2019s a brief caption for this picture: {}",
        "**Next sentence:** {}",
        "<think>Short. Plain.</think>{}",
        "No opening mark. Be brief.\n</think>\n\n{}",
        "<|channel>thought\nA kite. Keep it short.\n<channel|>{}",
        "<|channel|>analysis<|message|>Hm.<|end|><|start|>assistant<|channel|>final<|message|>{}",
        "<scratchpad>a kite</scratchpad>{}",
        "[THINK]A kite. Yes.[/THINK]{}",
        "<seed:think>A kite. Yes.</seed:think>Sure! {}",
    ],
)
def test_opening_words_and_reasoning_are_not_the_sentence(layout, strict):
    assert read(layout.format(LINE), strict=strict).sentences == (LINE,)


@pytest.mark.parametrize(
    "text",
    [
        "Sure enough, it rained.",
        "Okay, we were lost.",
        "Here is where we slept: a barn.",
        "The story of that day began at 6:30.",
        '"Look! A seal!" shouted Ada.',
        "[male] went home.",
    ],
)
def test_a_sentence_that_only_looks_like_chatter_is_kept_whole(text):
    assert read(text).sentences == (text,)


@pytest.mark.parametrize(
    "text",
    [
        "Sure!",
        f"What a lovely photo! {LINE}",
        f"{LINE}\n\nWould you like another?",
        f"My suggestion\n{LINE}",
        f"<musing>a kite</musing>{LINE}",
        "<think>A kite, so",
        '{"sentence": "The kite ro',
        '{"caption": "A kite."}',
        '{"sentence": "..."}',
        '{"sentence": "I\'m sorry, but I can\'t help with that."}',
    ],
)
def test_a_reply_without_one_reading_is_a_fault(text):
    assert read(text).fault


def test_a_reply_that_did_not_end_by_itself_is_a_fault():
    assert "limit" in read(f"{LINE} The user", cut=True).fault


@pytest.mark.parametrize("layout", ["{}", "```json\n{}\n```", "<think>Two.</think>Sure! {}"])
def test_json_gives_each_photo_its_whole_text(layout):
    answer = json.dumps({"sentences": ["1. Wow! It flew.", "**It fell.**"]})
    assert read(layout.format(answer), 2).sentences == ("Wow! It flew.", "It fell.")
    assert read(layout.format(answer), 3).fault


@pytest.mark.parametrize(
    "strings", [["Here are the photos:", "A kite flew."], ["Two photos.", "1. A kite flew."]]
)
def test_a_list_that_a_lead_in_has_shifted_is_a_fault(strings):
    assert read(json.dumps({"sentences": strings}), 2).fault


def test_a_string_that_the_schema_closed_loses_its_broken_end_or_is_cut_short():
    whole, broken = (
        read(json.dumps({"sentence": s}), max_length=4)
        for s in ("It flew. It then", "It flew and then")
    )
    assert (whole.sentences, whole.cut_short, broken.cut_short) == (("It flew.",), False, True)


def test_a_string_may_be_closed_a_little_short_of_its_bound():
    near = read(json.dumps({"sentence": "It flew. It rose. It fell on to the far"}), max_length=10)
    assert near.sentences == ("It flew. It rose.",)


def test_a_template_may_open_the_reasoning():
    assert opens_reasoning("<|im_start|>assistant\n<think>\n")
    assert not opens_reasoning("<|im_start|>assistant\n<think>\n\n</think>\n\n")


def test_every_mode_and_description_is_asked_for_in_a_schema(ask, server):
    for mode in ("photo", "album", "describe"):
        assert ask(*PHOTOS, "--mode", mode).status == 0
    parts = [schema_of(body)["properties"] for body in server.bodies]
    counts = [part["sentences"]["maxItems"] if "sentences" in part else 1 for part in parts]
    assert counts == [1, 1, 2, 1, 1, 2]
    asked = [text_of(body["messages"][-1]) for body in server.bodies]
    assert all("JSON" in text and "numbered lines" not in text for text in asked)


def test_an_answer_may_come_in_typed_parts(ask, server):
    thought = {"type": "thinking", "thinking": [{"type": "text", "text": "A beach."}]}
    server.answer = lambda body: completion([thought, {"type": "text", "text": LINE}])
    assert ask(*PHOTOS, "--json").json["stories"][0]["sentences"] == [LINE] * 2


def test_a_model_that_reasons_gets_room_for_it(ask, server):
    def answer(body):
        if body["max_tokens"] < 900:
            return completion("The user wants one line. So", "length")
        return completion(f"The user wants one line. So be it.</think>{LINE}")

    server.answer = answer
    assert ask(*PHOTOS, "--json").json["stories"][0]["sentences"] == [LINE] * 2
    assert [body["max_tokens"] > 900 for body in server.bodies] == [False, True, True]


@pytest.mark.parametrize(
    "bad",
    [
        completion("<think>Hm.</think>"),
        completion("We went to the", "length"),
        completion("We went.", "error"),
        completion("Nice! We went."),
    ],
)
@pytest.mark.parametrize("mode", ["photo", "describe"])
def test_a_failed_reply_is_never_replayed(ask, server, bad, mode):
    server.answer = lambda body: bad
    failed = ask(*PHOTOS, "--mode", mode)
    assert failed.status == 1 and not failed.stdout and "Replace them" not in failed.stderr
    server.answer = lambda body: None
    assert "went" not in json.dumps(ask(*PHOTOS, "--mode", mode, "--json").json["stories"])


def test_a_higher_limit_reaches_the_model_that_describes(ask, server):
    assert ask(*PHOTOS, "--mode=describe", "--max-length=700").status == 0
    assert all(b["max_tokens"] >= 700 for b in server.bodies if photos_of(b["messages"][-1]))
    server.bodies.clear()
    assert ask(*PHOTOS, "--mode=describe", "--max-length=700").status == 0
    # One description is asked for again, to see that the model is still the same.
    assert [len(photos_of(body["messages"][-1])) for body in server.bodies] == [1, 0]
