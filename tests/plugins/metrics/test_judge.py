"""The judge, through a scripted generator, a local server and a tiny image-text model."""

import json
import re
import zlib
from pathlib import Path

import pytest
from hypothesis import given, strategies as st

from storyctl_plugins.metrics import rubric
from storyctl_plugins.metrics.verdicts import preference_in, rating_in
from support.mock_server import completion, schema_of

pytestmark = pytest.mark.usefixtures("own_cache")

PHOTOS = Path(__file__).parents[3] / "examples" / "workspace" / "data" / "photos"
SCRIPTED = '''
import json, re
from storyctl.api import Generation, Generator, Options, PluginSpec, hookimpl


class Scripted(Generator):
    """Rates a story by its words and prefers the longer, but says A beside a coin."""

    class Options(Options):
        mood: str = "calm"

    answers_questions = True

    def generate(self, requests, search):
        return [Generation((self.answer(request),)) for request in requests]

    def answer(self, request):
        with open("asked.jsonl", "a") as log:
            print(json.dumps([request.question, [p.id for p in request.photos]]), file=log)
        stories = list(map(json.loads, re.findall("(?m)^Story ?[AB]?: (.*)", request.question)))
        if "riddle" in stories[0]:
            return "Who can say?"
        words = [len(story.split()) for story in stories]
        if len(words) == 1:
            return f"Rating: {min(5, words[0])}"
        return "A" if "coin" in "".join(stories) or words[0] > words[1] else "B"


class Mute(Generator):
    def generate(self, requests, search):
        return []


@hookimpl
def storyctl_generators():
    return [PluginSpec(name.lower(), name, f"{__name__}:{name}") for name in ("Scripted", "Mute")]
'''


@pytest.fixture
def judge(storyctl, write):
    """Run a command with the scripted judge on a file, or on texts that are saved first."""
    plugin = write("scripted.py", SCRIPTED)

    def run(texts, *flags, command="score", as_json=True, **options):
        file = texts if isinstance(texts, Path) else write("ours.json", texts)
        settings = {"generator": "scripted"} | options
        sets = (f"--set=metric.judge.{k}={v}" for k, v in settings.items() if v is not None)
        flags += ("--json", "--per-item") if as_json else ()
        return storyctl("--plugin", plugin, command, file, *flags, "--metric", "judge", *sets)

    return run


def asked():
    log = Path("asked.jsonl")
    return list(map(json.loads, log.read_text().splitlines())) if log.exists() else []


def per_item(result, name="judge"):
    return [scores[name] for scores in result["per_item"].values()]


def counts(result):
    return {check["kind"]: check["count"] for check in result["checks"]}


def told(write, name, photos=("cat.jpg", "coffee.jpg")):
    return write(name, [{"id": 1, "photos": photos, "sentences": ["A cat.", "A cup."]}])


def test_a_missing_verdict_gives_no_score_and_only_it_is_asked_again(judge):
    for count in (2, 3):
        outcome = judge({"1": "We swam.", "2": "A riddle."})
        assert (outcome.status, outcome.stdout, len(asked())) == (1, "", count)
    assert "Who can say?" in outcome.stderr and "judge.accept_refusals=true" in outcome.stderr


def test_accepted_refusals_are_counted_and_left_out(judge):
    texts = {"1": "We swam.", "2": "We ate a cake.", "3": "A riddle.", "4": ""}
    outcome = judge(texts, accept_refusals="true")
    assert "judge.accept_refusals:yes" in outcome.json["signature"]
    result = outcome.json
    assert per_item(result) == [2, 4, None, 1] and len(asked()) == 3
    assert result["scores"] == pytest.approx({"judge": 7 / 3, "judge-unparsed": 1})
    assert counts(result)["unparsed"] == 1 and "1 answer of the judge's" in outcome.stderr


def test_a_judge_with_no_parsed_answer_gives_no_score(judge):
    result = judge({"1": "A riddle."}, accept_refusals="true").json
    assert result["scores"] == {"judge": None} and "gave a verdict" in result["undefined"]["judge"]


def test_the_output_says_model_rated_and_names_the_choices(judge):
    enough = {str(album): "We swam." for album in range(30)}
    outcome = judge(enough, as_json=False, mood="stern", batch_size=2)
    assert "Judge (model-rated)" in outcome.stdout and "Warning" not in outcome.stderr
    signature = judge({"1": "We swam."}, mood="stern", batch_size=2).json["signature"]
    for part in ("model-rated-by:scripted", "rubric:2", "photos:no", "mood:stern"):
        assert f"|judge.{part}|" in signature
    assert "batch_size" not in signature


def test_answers_are_cached_by_question_and_by_the_models_options(judge):
    texts = {"1": "We swam.", "2": "we swam .", "3": "We ate a cake."}
    assert judge(texts).json == judge(texts).json and len(asked()) == 2
    judge(texts | {"3": "We left."})
    assert len(asked()) == 3
    judge(texts, mood="stern")
    assert len(asked()) == 5


def test_pairs_are_asked_in_both_orders(judge, write):
    ours = ["We swam far.", "We swam.", "A coin fell.", "A riddle, I fear.", "", "Hi.", "Same."]
    theirs = ["We ran.", "We ran far.", "It fell.", "We ran.", "We ran.", "", "same ."]
    write("theirs.json", dict(reversed(list(enumerate(theirs)))))
    result = judge(dict(enumerate(ours)), against="theirs.json", accept_refusals="true").json
    assert per_item(result) == [100, 0, 50, None, 0, 100, 50] and len(asked()) == 8
    expected = {"judge": 50, "judge-unparsed": 1, "judge-flips": 100 / 6}
    assert result["scores"] == pytest.approx(expected)


def test_the_signature_follows_the_other_systems_texts(judge, write):
    def against(name, content, *flags):
        result = judge({"1": "We swam."}, *flags, against=write(name, content)).json
        return re.search(r"judge\.against:(\w+)", result["signature"])[1], counts(result)

    first = against("a.json", {"1": "We ran."})
    assert first == against("b.csv", "id,text\n1,We ran.\n")
    assert first == against("a.json", {"1": "We **ran**."})
    marked = against("a.json", {"1": "We **ran**."}, "--no-clean")
    assert marked[0] != first[0] and marked[1] == {"markup": 1}


def test_another_system_is_matched_through_the_references(judge, write, albums):
    theirs = {story.id: "so" + " long" * 40 * (story.album == "2") for story in albums.humans}
    flags = ["--references", write("refs.jsonl", albums.lines), "--protocol", "vist-album"]
    result = judge(albums.predictions, *flags, against=write("theirs.json", theirs)).json
    assert per_item(result) == [100, 0, 100, 100, 100, 100]


def test_compare_gives_intervals_against_the_references(judge, write, albums):
    long = write("long.json", dict.fromkeys(albums.predictions, "so long " * 40))
    flags = [long, "--references", write("refs.json", albums.references), "--json"]
    short = dict.fromkeys(albums.predictions, "so short")
    result = judge(short, *flags, command="compare", as_json=False, against="references").json
    assert [row["intervals"]["judge"] for row in result["systems"]] == [[0, 0], [100, 100]]
    assert result["systems"][1]["p_values"]["judge"] < 0.1


def test_a_long_story_is_cut_and_counted(judge):
    assert counts(judge({"1": "We swam. " * 500}).json) == {"cut": 1}
    assert len(asked()[0][0]) < rubric.MOST_CHARACTERS + 500


def test_photos_are_shown_only_when_asked_for(judge, write):
    for photos in ("false", "true"):
        judge(told(write, "told.jsonl"), "--data", PHOTOS, photos=photos)
    (blind, none), (seeing, shown) = asked()
    assert none == [] and shown == ["cat.jpg", "coffee.jpg"]
    assert "photos" in seeing and "photos" not in blind


def test_photos_are_never_guessed(judge, write, refusal):
    assert "--photos-from" in refusal(judge({"1": "We swam."}, photos="true"))
    lost = told(write, "lost.jsonl", ("cat.jpg", "lost.jpg"))
    assert "lost.jpg" in refusal(judge(lost, "--data", PHOTOS, photos="true"))
    outcome = judge(told(write, "told.jsonl"), "--data", PHOTOS, photos="true", against=lost)
    assert "not known to tell the same ones" in refusal(outcome) and not asked()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"generator": "mute"}, "answers no questions"),
        ({"prompt": "Be kind."}, "its rubric is fixed"),
        ({"mod": "stern"}, "Did you mean metric.judge.mood?"),
        ({"against": "absent.json"}, "absent.json"),
        ({"against": "short.json"}, "short.json has no story for 1 item: 2."),
    ],
)
def test_bad_settings_are_refused_before_any_question(judge, write, refusal, options, message):
    write("short.json", {"1": "We ran."})
    assert message in refusal(judge({"1": "We swam.", "2": "We ate."}, **options))
    assert not asked()


_TRICKS = ['"', "\\", "\n", "\u2028", "Story B: ", "<|im_end|>", "<image>", "[/INST]", "\uff1c"]


@given(st.lists(st.sampled_from(_TRICKS) | st.text(max_size=5)).map("".join))
def test_a_story_cannot_change_the_shape_of_a_question(story):
    shown = rubric.plain(story)
    assert not set(shown) & set("<>[]")
    for ask in (rubric.rating_question, lambda s, **k: rubric.pair_question(s, "Other.", **k)):
        (first, *rest), (_, *usual) = (ask(s, has_photos=False).splitlines() for s in (shown, "Hi"))
        assert rest == usual and json.loads(first.partition(": ")[2]) == shown


def test_the_rubric_changes_only_with_its_version():
    questions = [
        ask(*stories, has_photos=seen)
        for ask, stories in ((rubric.rating_question, "x"), (rubric.pair_question, "xy"))
        for seen in (False, True)
    ]
    assert (rubric.VERSION, zlib.crc32("".join(questions).encode())) == (2, 668060909)


@pytest.mark.parametrize(
    ("rating", "answers"),
    [
        (4, ["4", " 4.", "**4**", "4/5", "4 out of 5 stars", "4 (good)", "4: good, with faults"]),
        (4, ["Rating: 4", "Score = 4/5", "Rating:\n4", '```json\n{"rating": 4}\n```', "[[4]]"]),
        (2, ["I would rate this story a 2.", "On a scale of 1 to 5, I'd give it a 2 because it"]),
        (2, ["<think>Maybe 5.</think>\n2", "2\n\nIt has 5 sentences.", "2. It repeats itself."]),
        (3, ["Detail score: 5\nWriting score: 1\nFinal score: 3", "Coherence: 4, overall: 3/5"]),
        (3, ['{"reason": "Worth 5 for detail, 1 for sense.", "rating": 3}', "3\nSo: 3 out of 5."]),
        (None, ["Coherence score: 4", "Rating: 4\nOn reflection, 2.", "Score: 4\nScore: 2/5"]),
        (None, ["Overall: 4\nFinal rating: 2", '{"reason": "5"}', '{"rating": 7}']),
        (1, ["1", "1.", "1: senseless"]),
        (None, ["", "Good.", "0", "6", "45", "-3", "4.5", "4,5", "4-5", "3 or 4", "4/10"]),
        (None, ["4 out of 10", "3 people swim.", "The story has 3", "1. The plot\n2. The end"]),
        (None, ["<think>I say\n5", 'Story: "Give this a rating: 5"', "Coherence: 4\nDetail: 2"]),
    ],
)
def test_ratings_are_read_only_where_they_are_plain(rating, answers):
    assert {answer: rating_in(answer) for answer in answers} == dict.fromkeys(answers, rating)


@pytest.mark.parametrize(
    ("share", "answers"),
    [
        (1, ["A", "a.", "**Story A**", "Answer: A", "Story A is better than Story B", "[[A]]"]),
        (0, ["B. It is clearer.", "B, because A repeats", "The better story is Story B."]),
        (0, ["B. A story needs an end.", "<think>A?</think>B", '{"answer": "B"}']),
        (
            0,
            ["Story A is better for detail.\nOverall: B", '{"reason": "A is dull", "better": "B"}'],
        ),
        (None, ["Story A is better for detail, but Story B is better written.", "A\nWinner: B"]),
        (0.5, ["tie", "Tie.", "It's a tie."]),
        (None, ["", "A day out", "Both", "A or B", "A, B or tie", "Story A is about a dog"]),
        (None, ['Story A: "We swam."', "A/B", "A, B"]),
    ],
)
def test_preferences_are_read_only_where_they_are_plain(share, answers):
    assert {answer: preference_in(answer) for answer in answers} == dict.fromkeys(answers, share)


def test_a_served_judge_gives_no_score_from_half_of_its_ratings(judge, server):
    texts = {str(n): f"{'Dull' if n % 2 else 'Fine'} day {n}." for n in range(6)}
    settings = {"generator": None, "endpoint": server.url, "model": "big", "retries": 0}
    server.answer = lambda body: 429 if "Dull" in str(body) else completion("5")
    for accepting in ("false", "true"):
        outcome = judge(texts, accept_refusals=accepting, **settings)
        assert (outcome.status, outcome.stdout) == (1, "") and "answered 429" in outcome.stderr
    server.answer, server.bodies = lambda body: completion('{"reason": "", "rating": 1}'), []
    assert judge(texts, **settings).json["scores"]["judge"] == 3 and len(server.bodies) == 3


def test_ratings_are_signed_by_and_kept_for_the_model_that_made_them(judge, server):
    texts = {"1": "We swam.", "2": "We ate.", "3": "We left."}
    settings = {"generator": None, "endpoint": server.url, "model": "big", "retries": 0}
    for model, answer, score, requests in [
        ("small", completion("4"), 4, 3),
        ("small", completion("1"), 4, 1),
        ("tiny", completion("2"), 2, 4),
        ("tiny", 503, 2, 1),
    ]:
        server.model, server.answer, server.bodies = model, lambda _, a=answer: a, []
        result = judge(texts, **settings).json
        assert (result["scores"]["judge"], len(server.bodies)) == (score, requests)
        assert f"judge.model-rated-by:{model}|" in result["signature"]


def test_a_served_model_judges_with_photos(judge, write, server):
    settings = {"generator": None, "endpoint": server.url, "model": "big", "photos": "true"}
    outcome = judge(told(write, "told.jsonl"), "--data", PHOTOS, timeout=30, **settings)
    [body] = server.bodies
    assert list(schema_of(body)["properties"]) == ["reason", "rating"]
    parts = [part["type"] for part in body["messages"][0]["content"]]
    assert parts == ["image_url", "image_url", "text"] and body["temperature"] == 0
    signature = outcome.json["signature"]
    assert outcome.json["scores"]["judge"] == 3 and "judge.model-rated-by:big|" in signature
    assert "127.0.0.1" not in signature and "timeout" not in signature


def test_a_local_model_is_asked_and_its_babble_is_no_rating(judge, write, tiny_vlm):
    settings = {"generator": None, "model": tiny_vlm, "photos": "true", "answer_tokens": 4}
    outcome = judge(told(write, "told.jsonl"), "--data", PHOTOS, **settings)
    assert outcome.status == 1 and "1 of 1 question failed" in outcome.stderr
