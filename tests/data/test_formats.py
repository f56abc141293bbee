"""The same stories score the same in every format that people have them in."""

import csv
import io
import json

import pytest

from storyctl.api import score
from storyctl.storage.predictions import Predictions, StoredStory


def table(rows, **dialect):
    text = io.StringIO()
    csv.writer(text, **dialect).writerows(rows)
    return text.getvalue()


def sentences(text):
    return [f"{part.strip()} ." for part in text.split(".")[:-1]]


def records(texts, id_key="id", text_key="text"):
    return [{id_key: int(name), text_key: text} for name, text in texts.items()]


def sheet(texts, header=("id", "text"), **dialect):
    return table([header, *texts.items()], **dialect)


PREDICTIONS = {
    "id-to-text.json": lambda p: p,
    "arel.json": lambda p: {name: [f"  {text}"] for name, text in p.items()},
    "arel-without-suffix": lambda p: "".join(f"{name}\t  {text}\n" for name, text in p.items()),
    "sentence-lists.json": lambda p: {name: sentences(text) for name, text in p.items()},
    "pycocoevalcap.json": lambda p: {name: [{"caption": text}] for name, text in p.items()},
    "coco-results.json": lambda p: records(p, "image_id", "caption"),
    "wrapped.json": lambda p: {"model": "x", "predictions": records(p, "album_id", "story")},
    "lines.jsonl": records,
    "lines-misnamed.json": lambda p: "\r\n\r\n".join(map(json.dumps, records(p))),
    "reversed.json": lambda p: dict(reversed(p.items())),
    "bom.json": lambda p: json.dumps(p, indent=1).replace("\n", "\r\n").encode("utf-8-sig"),
    "utf-16.json": lambda p: json.dumps(p).encode("utf-16"),
    "plain.csv": sheet,
    "headerless.csv": lambda p: table(p.items()),
    "bom.csv": lambda p: sheet(p).encode("utf-8-sig"),
    "unicode-text.txt": lambda p: sheet(p, delimiter="\t").encode("utf-16"),
    "unmarked-utf-16.csv": lambda p: sheet(p).encode("utf-16-le"),
    "semicolons.csv": lambda p: "sep=;\r\n" + sheet(p, delimiter=";"),
    "other-headers.csv": lambda p: sheet(p, (" Album ID", "PREDICTION "), quoting=csv.QUOTE_ALL),
    "empty-rows.csv": lambda p: "\r\n" + sheet(p).replace("\r\n", "\r\n,\r\n\r\n"),
    "titled.csv": lambda p: "Run 7,\r\n,\r\n" + sheet(p),
    "fenced.csv": lambda p: f"```csv\n{sheet(p)}```\n",
    "fenced.json": lambda p: f"```json\n{json.dumps(p)}\n```",
    "old-mac.csv": lambda p: sheet(p, lineterminator="\r"),
    "data-frame.csv": lambda p: table(
        [("", "text", "id"), *((n, text, f"{name}.0") for n, (name, text) in enumerate(p.items()))]
    ),
    "sentence-columns.csv": lambda p: table(
        [("id", "sent1", "sent2", "sent3"), *((name, *sentences(text)) for name, text in p.items())]
    ),
}

REFERENCES = {
    "test.story-in-sequence.json": lambda a: a.story_in_sequence,
    "shuffled.json": lambda a: {"annotations": a.story_in_sequence["annotations"][::-1]},
    "stories.jsonl": lambda a: a.lines,
    "coco.json": lambda a: {
        "images": [],
        "annotations": [
            {"id": int(s.id), "image_id": int(s.album), "caption": s.text} for s in a.humans
        ],
    },
    "long.csv": lambda a: table([("id", "reference"), *((s.album, s.text) for s in a.humans)]),
    "wide.csv": lambda a: table(
        [("id", "ref1", "ref2", "ref3", "ref4"), *((n, *t, "") for n, t in a.references.items())]
    ),
}


@pytest.mark.parametrize("name", PREDICTIONS)
def test_every_predictions_format_scores_alike(scored, write, albums, name):
    path = write(name, PREDICTIONS[name](albums.predictions))
    assert scored(path, "--protocol", "vist-album").json == scored(albums.predictions).json


@pytest.mark.parametrize("name", REFERENCES)
def test_every_references_format_scores_and_signs_alike(scored, write, albums, name):
    path = write(name, REFERENCES[name](albums))
    found = scored(albums.predictions, "--protocol", "vist-album", references=path).json
    expected = scored(albums.predictions).json
    assert found["signature"] == expected["signature"]
    assert found["scores"] == pytest.approx(expected["scores"])


def test_our_own_file_and_its_run_need_no_references(storyctl, albums, tmp_path):
    stories = [
        StoredStory(id=f"{album}01", album=album, sentences=sentences(text))
        for album, text in albums.predictions.items()
    ]
    references = list(map(StoredStory.of, albums.humans))
    Predictions(stories=stories, references=references).write(tmp_path / "run/preds.json")
    expected = score(albums.predictions, references=albums.humans).scores
    assert storyctl("score", "run/preds.json", "--json").json["scores"] == expected
    assert storyctl("score", "run", "--json").json["scores"] == expected


def test_a_datasets_folder_gives_the_split_that_the_predictions_are_in(scored, write, albums):
    lines = [line | {"split": "test" if line["album"] < "4" else "train"} for line in albums.lines]
    folder = write("data/stories.jsonl", lines).parent
    outcome = scored({name: albums.predictions[name] for name in "123"}, references=folder)
    assert outcome.json["items"] == 3
    assert "the test split" in outcome.stderr


def test_stanfords_file_keeps_the_first_paragraph_of_the_listed_split(scored, write):
    texts = [(1, "A dog runs."), (1, "No match here."), (2, "A cat sits."), (3, "A cow eats.")]
    path = write("paragraphs_v1.json", [{"image_id": n, "paragraph": t} for n, t in texts])
    write("test_split.json", [1, 2])
    write("val_split.json", [3])
    outcome = scored({"1": "a dog runs .", "2": "a cat sits ."}, references=path)
    assert outcome.json["protocol"] == "paragraph"
    assert outcome.json["scores"]["cider"] == pytest.approx(750)  # Three words have no 4-gram.
    assert "passed over 1" in outcome.stderr


def test_a_tsv_text_may_open_a_quotation_and_never_close_it(scored, write, albums):
    texts = albums.predictions | {"2": '"we had a party .', "4": 'the dog went home . "'}
    path = write("preds.tsv", "".join(f"{name}\t{text}\n" for name, text in texts.items()))
    assert scored(path).json == scored(texts).json


def test_windows_1252_is_read_with_a_warning(scored, write, albums):
    texts = albums.predictions | {"1": "we didn’t like the café ."}
    outcome = scored(write("preds.csv", sheet(texts).encode("cp1252")))
    assert outcome.json == scored(texts).json
    assert "Windows-1252" in outcome.stderr


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("p.json", "", "p.json is empty"),
        ("p.json", "[]", "p.json holds no texts"),
        ("p.json", "7", "a single value"),
        ("p.json", '{"1": "a",\n "2": ', "p.json, line 2, column 7: not valid JSON"),
        ("p.json", '{"1": 5}', 'id 1: "text" is 5'),
        ("p.json", '["a story"]', "record 1: expected a JSON object"),
        ("p.json", '[{"id": 1, "words": "a"}]', "none of 'id', 'words' names the text"),
        ("p.json", '[{"id": 1, "text": "a", "story": "b"}]', "could each be the text"),
        ("p.json", '[{"text": "a"}]', 'record 1: "id" is missing'),
        ("p.json", '{"format": "storyctl-predictions", "version": 9}', "Upgrade storyctl"),
        ("p.json", '{"signature": "a:b", "scores": {}}', "holds scores, not stories"),
        ("p.jsonl", '{"id": 1, "text": "a"}\n{"id": 2\n', "p.jsonl, line 2"),
        ("p.csv", "id,text\n", "holds no texts"),
        ("p.csv", 'id,text\n1,"a\n2,b\n', "line 2: a quotation mark is out of place"),
        ("p.csv", "id,text\n7.21576E+16,a\n", "a spreadsheet has rounded the id"),
        ("p.csv", "id,text\n1,we went\nto the lake\n", "line 3: expected an id and a text"),
        ("p.csv", "1,a,b\n2,c,d\n", "3 columns and no header"),
        ("p.txt", "we had a party\n", "Every text needs an id"),
        ("p.jpg", b"\xff\xd8\xff\xe0\x00\x10JFIF\x00", "not readable text"),
    ],
)
def test_bad_files_are_refused_by_name_and_place(scored, write, refusal, name, content, message):
    assert message in refusal(scored(write(name, content)))


def test_absent_files_and_references_are_named(storyctl, write, albums, refusal):
    assert "Cannot read absent.json" in refusal(storyctl("score", "absent.json"))
    assert "no preds.json" in refusal(storyctl("score", "."))
    assert "Add --references" in refusal(storyctl("score", write("p.json", albums.predictions)))


def test_swapped_files_are_noticed(scored, albums, refusal):
    message = refusal(scored(albums.references, references=albums.predictions))
    assert "several whole stories for each id" in message


@pytest.mark.parametrize("protocol", ["vist-album", "vist-sequence", "per-photo"])
def test_descriptions_in_the_references_move_no_score(scored, write, albums, protocol):
    # Two stories about the same photos describe them differently, and the predictions not at all.
    described = [
        line | {"descriptions": [f"{photo} as {line['id']} saw it" for photo in line["photos"]]}
        for line in albums.lines
    ]
    told = [
        line | {"sentences": line["sentences"][::-1]}
        for line in albums.lines
        if not line["id"].endswith("2")
    ]
    flags = "--protocol", protocol, "--metric", "bleu,cider,reward:bleu,reward:cider"
    plain, with_descriptions = (
        scored(write("preds.jsonl", told), *flags, references=write("refs.jsonl", lines)).json
        for lines in (albums.lines, described)
    )
    assert plain == with_descriptions and plain["scores"]["reward:bleu"] > 0
