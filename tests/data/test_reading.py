"""Files that were once misread in silence, or refused, score as their plain forms do."""

import csv
import io
import json

import pytest

CAPTIONS = {
    "1": "A fox sleeps in the snow.",
    "2": "A man, a map, and a van.",
    "3": "Kids fly kites.",
}
HUMANS = {
    "1": ["A fox sleeps in deep snow.", "It's a red fox, asleep.", "Snow lies on a fox."],
    "2": ["A man reads a map by a van.", "A van, and a man.", 'A man says "north".'],
    "3": ["Two kids fly red kites.", "Kites fly over kids.", "Kids play outside."],
}
STORIES = {
    "7": ["We hiked up the hill.", "At the top, we ate."],
    "8": ["The band played all night.", "We sang along."],
    "9": ["Gran baked a pie.", "It was gone by noon."],
}
TOLD = {name: " ".join(sentences).replace("the", "a") for name, sentences in STORIES.items()}
WHOLE = {name: " ".join(sentences) for name, sentences in STORIES.items()}
QUICK = "--metric", "bleu,rouge-l,cider"


def table(*rows):
    csv.writer(text := io.StringIO()).writerows(rows)
    return text.getvalue()


@pytest.fixture
def run(storyctl, write):
    """Score files that are given as (name, content), or as a JSON value."""

    def score(predictions, *references, flags=("--protocol", "coco")):
        files = [
            write(*(source if isinstance(source, tuple) else (f"{number}.json", source))).name
            for number, source in enumerate((predictions, *references))
        ]
        named = [part for file in files[1:] for part in ("--references", file)]
        return storyctl("score", files[0], *named, *QUICK, *flags, "--json")

    return score


@pytest.fixture
def clean(run):
    return run(CAPTIONS, HUMANS).json


def test_every_references_flag_counts(run, clean):
    files = [{name: texts[n] for name, texts in HUMANS.items()} for n in range(3)]
    assert run(CAPTIONS, *files).json == clean != run(CAPTIONS, files[-1]).json


@pytest.mark.parametrize(
    "written",
    [
        repr,
        json.dumps,
        lambda texts: repr(tuple(texts)),
        lambda t: f"[{' '.join(map(repr, t))}]",
        lambda t: f"array({t}, dtype=object)",
        lambda t: f"{{{repr(t)[1:-1]}}}",
    ],
    ids=["pandas", "json", "tuple", "numpy", "array", "set"],
)
def test_a_list_in_a_cell_is_a_list(run, clean, written):
    references = table(("id", "reference"), *((n, written(t)) for n, t in HUMANS.items()))
    predictions = table(("id", "prediction"), *((n, written([t])) for n, t in CAPTIONS.items()))
    assert run(("p.csv", predictions), ("r.csv", references)).json == clean


def test_a_list_that_is_cut_short_is_refused_and_a_bracket_in_prose_is_not(run, refusal):
    cut = table(("id", "reference"), (1, "['A fox sleeps.', 'A fo"))
    assert "r.csv, line 2: a cell opens a list" in refusal(run(CAPTIONS, ("r.csv", cut)))
    assert run(CAPTIONS | {"1": '["Look!"] a fox said.'}, HUMANS).json["items"] == 3


def test_flickrs_token_file(run, clean):
    lines = [f"{n}.jpg#{k}\t{t}\n" for n, texts in HUMANS.items() for k, t in enumerate(texts)]
    for ending in (".jpg", ""):
        predictions = {name + ending: text for name, text in CAPTIONS.items()}
        assert run(predictions, ("all.token", "".join(lines))).json == clean


def test_one_table_holds_both_sides_and_says_which_column_is_which(run, clean):
    rows = [(n, "QUJD" * 300, repr(HUMANS[n]), text) for n, text in CAPTIONS.items()]
    both = "t.csv", table(("index", "image", "answer", "prediction"), *rows)
    outcome = run(both, both)
    assert outcome.json == clean
    assert "ids in 'index', references in 'answer'" in outcome.stderr


@pytest.mark.parametrize("order", [True, False])
def test_a_story_that_is_repeated_for_each_photo_is_merged(run, clean, order):
    records = [
        {"story_id": name, "predicted_story": text} | ({"order": place} if order else {})
        for name, text in CAPTIONS.items()
        for place in range(2)
    ]
    outcome = run(records, HUMANS)
    assert outcome.json == clean and "merged" in outcome.stderr


def test_files_without_ids_are_paired_by_line(run, clean, refusal):
    files = [(f"r{n}.txt", "".join(f"{t[n]}\n" for t in HUMANS.values())) for n in range(3)]
    assert run(("hyp", "\r\n".join(CAPTIONS.values())), *files).json == clean
    short = "hyp", "\n".join(list(CAPTIONS.values())[:2]) + "\n"
    assert "hyp has 2, r0.txt has 3" in refusal(run(short, files[0]))


@pytest.mark.parametrize("text", ["A bag, key, and pen.", "photo,text", "An album; a story"])
@pytest.mark.parametrize("place", ["1", "2"])
def test_a_text_is_not_taken_for_a_header(run, text, place):
    texts = CAPTIONS | {place: text}
    lines = "".join(f"{name}\t{text}\n" for name, text in texts.items())
    assert run(("p.tsv", lines), texts).json == run(texts, texts).json


@pytest.mark.parametrize(
    ("header", "first"),
    [
        (("story_id", "position", "text"), 0),
        (("Album", "Order", "Sentence"), 1),
        (("id", "sentence_id", "text"), 1),
        (("story", "sentence", "text"), 0),
        (("story_id", "turn", "caption"), 0),
    ],
)
def test_rows_of_sentences_are_joined_on_either_side(run, header, first):
    rows = [(n, k, text) for n, story in STORIES.items() for k, text in enumerate(story, first)]
    file, flags = ("rows.csv", table(header, *rows[::-1])), ("--protocol", "vist-album")
    assert run(file, TOLD, flags=flags).json == run(WHOLE, TOLD, flags=flags).json
    outcome = run(TOLD, file, flags=flags)
    assert outcome.json == run(TOLD, WHOLE, flags=flags).json
    assert "joined 6 rows into 3 stories" in outcome.stderr


@pytest.mark.parametrize(("positions", "absent"), [((2, 3), 1), ((1, 3), 2)])
def test_a_story_that_lacks_a_row_is_refused(run, refusal, positions, absent):
    rows = [(n, k, "We ate.") for n in "789" for k in (positions if n == "8" else (1, 2))]
    message = refusal(run(("p.csv", table(("id", "position", "text"), *rows)), WHOLE))
    assert f"story 8 has no sentence at position {absent}" in message


def test_rows_of_one_story_id_without_positions_are_asked_about(run, refusal):
    rows = [(name, text) for name, story in STORIES.items() for text in story]
    message = refusal(run(TOLD, ("r.csv", table(("story_id", "text"), *rows))))
    assert "r.csv: the column 'story_id' may join rows into stories" in message


def test_one_column_on_both_sides_is_noticed(run):
    both = "t.csv", table(("id", "text", "ours"), *((n, t, "No.") for n, t in CAPTIONS.items()))
    assert [finding["kind"] for finding in run(both, both).json["checks"]] == ["same"]


def test_numbered_captions_of_a_photo_stay_apart(run, clean):
    rows = [(n, k, text) for n, texts in HUMANS.items() for k, text in enumerate(texts)]
    assert run(CAPTIONS, ("r.csv", table(("image_id", "sentence_id", "text"), *rows))).json == clean


def test_two_texts_for_one_id_are_named(run):
    rows = table(("id", "story"), (8, "A first try."), *TOLD.items())
    outcome = run(("p.csv", rows), WHOLE, flags=("--protocol", "vist-album"))
    assert [(c["kind"], c["ids"]) for c in outcome.json["checks"]] == [("duplicate", ["8"])]
    assert "These ids have several texts: 8" in outcome.stderr


LINES = [
    {
        "id": (int(name) + 1) % 3 + 7,
        "album": name,
        "photos": [f"{name}1", f"{name}2"],
        "sentences": s,
    }
    for name, s in STORIES.items()
]


@pytest.mark.parametrize(
    "predictions",
    [
        ("p.csv", table(("album_id", "story"), *WHOLE.items())),
        (
            "p.csv",
            table(
                ("img1", "img2", "story"),
                *((f"a/{n}1.jpg", f"a/{n}2.jpg", t) for n, t in WHOLE.items()),
            ),
        ),
        {name: {f"{name}1_{name}2": text} for name, text in WHOLE.items()},
    ],
    ids=["album-ids", "photo-columns", "nested"],
)
def test_stories_are_matched_by_album_or_photos_and_not_by_a_like_story_id(run, predictions):
    result = run(predictions, ("r.jsonl", LINES), flags=()).json
    assert result["scores"]["rouge-l"] == 100 and result["checks"] == []


def test_ids_that_name_stories_and_albums_alike_are_counted(run):
    [found] = run(WHOLE, ("r.jsonl", LINES), flags=()).json["checks"]
    assert (found["kind"], found["count"]) == ("ambiguous", 3)


def test_a_sequence_never_takes_the_story_of_its_albums_other_photos(run):
    records = [
        {"album_id": name, "photos": photos, "story": text}
        for name, whole in WHOLE.items()
        for photos, text in ((["1", name], "No."), ([f"{name}1", f"{name}2"], whole))
    ]
    flags = "--protocol", "vist-sequence", "--subset"
    assert run(records, ("r.jsonl", LINES), flags=flags).json["scores"]["rouge-l"] == 100


def test_one_chance_collision_of_ids_is_no_subset(run, refusal):
    for flags in ((), ("--subset",)):
        others = {"9": "A dog.", "400": "A cat.", "401": "A cow."}
        message = refusal(run(others, WHOLE, flags=("--protocol", "vist-album", *flags)))
        assert "shares only 1 id" in message and "--subset" not in message


def paragraphs(count, form=list):
    texts = {n: [f"The {n} has {k} doors." for k in range(count)] for n in ("hall", "barn")}
    lines = [{"id": n, "photos": [f"{n}.jpg"], "sentences": form(t)} for n, t in texts.items()]
    return {name: " ".join(sentences) for name, sentences in texts.items()}, ("r.jsonl", lines)


def test_a_long_paragraph_is_cut_only_by_the_papers_protocol_which_says_how_much(run):
    whole = run(*paragraphs(9), flags=()).json
    assert (whole["protocol"], whole["scores"]["rouge-l"]) == ("paragraph-uncut", 100)
    [cut] = run(*paragraphs(9), flags=("--protocol", "paragraph")).json["checks"]
    assert (cut["kind"], cut["count"]) == ("cut", 2) and "left out 6 sentences" in cut["message"]


@pytest.mark.parametrize("count", [1, 3, 9])
def test_a_paragraph_in_one_string_gets_the_protocol_of_its_sentences(run, count):
    joined = paragraphs(count, lambda sentences: [" ".join(sentences)])
    assert run(*joined, flags=()).json == run(*paragraphs(count), flags=()).json


def test_abbreviations_leave_each_photo_its_sentence(run):
    texts = {"7": "We hiked at 6 a.m. It was cold.", "8": '"Sing!" we said. On Oct. 3 they did.'}
    flags = "--protocol", "per-photo"
    lines = [line | {"id": line["album"]} for line in LINES[:2]]
    assert run(texts, ("r.jsonl", lines), flags=flags).json["items"] == 4


def test_a_version_in_quotes_and_a_misspelt_split_are_named(run, refusal):
    stored = {"format": "storyctl-predictions", "version": "1", "stories": []}
    message = refusal(run(stored, HUMANS))
    assert '"version" is "1"' in message and "without quotes" in message
    lines = [line | {"split": "tset" if line["album"] == "9" else "test"} for line in LINES]
    assert "'tset': 8. If that means test" in run(WHOLE, ("r.jsonl", lines)).stderr
    message = refusal(run(WHOLE, ("r.jsonl", lines), flags=("--split", "tets")))
    assert "has no tets split" in message and "It has: test" in message
