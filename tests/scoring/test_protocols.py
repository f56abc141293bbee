"""What each protocol does, when it is inferred, and what its signature records."""

from dataclasses import replace
from statistics import fmean

import pytest

from storyctl import __version__
from storyctl.api import Photo, Story, score


def submission(stories):
    entries = [
        {"album_id": s.album, "photo_sequence": s.photo_ids, "story_text_normalized": s.text[9:]}
        for s in stories
    ]
    return {"team_name": "t", "evaluation_info": {}, "output_stories": entries}


def sequences(albums):
    return [story for story in albums.humans if not story.id.endswith("02")]


def about_one_photo(*sentences):
    return [{"id": name, "photos": [f"{name}.jpg"], "sentences": sentences} for name in "12"]


@pytest.mark.parametrize(
    ("name", "references", "protocol"),
    [
        ("r.json", {"1": ["a dog ran ."], "2": ["a cat sat !"]}, "vist-album"),
        ("r.json", {"annotations": [{"image_id": n, "caption": "A dog"} for n in (1, 2)]}, "coco"),
        ("r.json", [{"image_id": n, "paragraph": "A dog. It ran."} for n in (1, 2)], "paragraph"),
        ("r.jsonl", about_one_photo("A dog."), "coco"),
        ("r.jsonl", about_one_photo("A dog.", "It ran."), "paragraph"),
        (
            "r.jsonl",
            [{"id": n, "photos": [n, "z"], "sentences": ["A dog.", "It ran."]} for n in "12"],
            "vist-sequence",
        ),
    ],
)
def test_the_protocol_is_inferred_and_printed(scored, write, name, references, protocol):
    outcome = scored({"1": "a dog", "2": "a cat"}, references=write(name, references))
    assert outcome.json["protocol"] == protocol
    assert f"Protocol: {protocol} (" in outcome.stderr


def test_no_protocol_is_guessed_where_the_files_do_not_show_one(scored, albums, refusal):
    prose = {name: ["A dog ran."] for name in albums.predictions}
    assert "Add --protocol" in refusal(scored(albums.predictions, references=prose))
    assert "Choose from: vist-album" in refusal(scored(albums.predictions, "--protocol", "vist"))


def test_a_sequence_is_scored_against_its_own_stories_only(albums):
    texts = {story.id: albums.humans[2].text for story in sequences(albums)}
    result = score(texts, references=albums.humans, protocol="vist-sequence")
    assert result.items == 12
    assert result.per_item["103"]["rouge-l"] == pytest.approx(100)
    assert result.per_item["101"]["rouge-l"] < 60
    by_album = score(texts, references=albums.humans, protocol="vist-album")
    assert by_album.per_item["1"]["rouge-l"] == pytest.approx(100)


def test_album_ids_cannot_stand_for_sequences(scored, albums, refusal):
    flags = "--protocol", "vist-sequence"
    outcome = scored(albums.predictions, *flags, references=albums.story_in_sequence)
    assert "names albums, but vist-sequence scores photo sequences" in refusal(outcome)


def test_the_challenge_is_the_mean_of_each_sequences_meteor(scored, albums):
    arguments = submission(sequences(albums)), "--metric", "default"
    result = scored(*arguments, references=albums.story_in_sequence).json
    assert (result["protocol"], list(result["scores"])) == ("vist-challenge", ["meteor"])
    mean = fmean(item["meteor"] for item in result["per_item"].values())
    assert result["scores"]["meteor"] == pytest.approx(mean)
    flags = "--protocol", "vist-sequence"
    pooled = scored(*arguments, *flags, references=albums.story_in_sequence).json
    assert pooled["scores"]["meteor"] != pytest.approx(mean)


def test_the_template_lists_the_challenges_sequences(scored, write, albums, refusal):
    stories, official = sequences(albums), albums.story_in_sequence
    flags = "--template", write("template.json", submission(stories[:5]))
    outcome = scored(submission(stories), *flags, references=official)
    assert list(outcome.json["per_item"]) == [story.id for story in stories[:5]]
    assert "passed over 7 stories outside the template" in outcome.stderr
    short = scored(submission(stories[1:]), *flags, references=official)
    assert "1 sequence missing a prediction" in refusal(short)
    rival = replace(stories[0], sentences=("another story .",))
    twice = scored(submission([*stories, rival]), *flags, references=official)
    assert "1 duplicate id" in refusal(twice)


@pytest.mark.parametrize(
    ("protocol", "prediction", "reference"),
    [
        ("coco", "a dog runs", "A dog, runs!"),
        ("vist-sequence", "the caf .", "The café."),
        ("paragraph", "a . b . c . d . e . f .", "a . b . c . d . e . f . g ."),
    ],
)
def test_each_protocol_prepares_text_in_its_own_way(protocol, prediction, reference):
    def rouge(name):
        settings = {"references": {1: reference}, "metrics": ["rouge-l"], "protocol": name}
        return score({1: prediction}, **settings).scores["rouge-l"]

    assert rouge(protocol) == pytest.approx(100)
    assert rouge("vist-album") < 99


def test_paragraphs_join_full_stops_to_their_words():
    texts = {1: "A dog runs. It is brown."}
    assert score(texts, references=texts, protocol="paragraph", metrics=["length"]).scores == {
        "length": 6
    }


def test_per_photo_scores_a_sentence_against_all_written_for_its_photo():
    def story(name, photos, *sentences):
        return Story(id=name, photos=tuple(map(Photo, photos)), sentences=sentences)

    humans = [story("1", "ab", "A dog.", "A lake."), story("2", "bc", "Blue water.", "A cake.")]
    texts = {"1": "A dog. Blue water.", "2": ["A dog.", "A cake."]}
    result = score(texts, references=humans, protocol="per-photo", metrics=["rouge-l"])
    rouge = {item: scores["rouge-l"] for item, scores in result.per_item.items()}
    assert rouge == pytest.approx({"1/1": 100, "1/2": 100, "2/1": 50, "2/2": 100})
    assert "|sentences:mixed|" in result.signature


def test_per_photo_refuses_what_it_cannot_pair_with_photos(scored, albums, refusal):
    flags = "--protocol", "per-photo", "--subset"
    assert "each sentence's photo" in refusal(scored(albums.predictions, *flags))
    outcome = scored({"101": "one . two ."}, *flags, references=albums.story_in_sequence)
    assert "101 (2 for 3 photos)" in refusal(outcome)


def test_the_signature_records_the_settings_and_the_references_but_not_the_system(scored, albums):
    def signature(*arguments, **references):
        parts = scored(*arguments, **references).json["signature"].split("|")
        return dict(part.split(":") for part in parts)

    usual = signature(albums.predictions)
    assert usual == {
        "protocol": "vist-album",
        "tok": "vist",
        "meteor": "hter",
        "refs": usual["refs"],
        "items": "6",
        "storyctl": __version__,
    }
    assert signature(albums.system(1)) == usual
    coco = signature(albums.predictions, "--protocol", "coco")
    assert (coco["tok"], coco["meteor"]) == ("ptb", "default-norm")
    edited = albums.references | {"6": albums.references["6"][:2]}
    assert signature(albums.predictions, references=edited)["refs"] != usual["refs"]


@pytest.mark.parametrize("owners", [["fair"], ["zoo"], ["zoo", "fair"]])
def test_a_sequence_that_two_albums_share_answers_for_both(storyctl, write, owners):
    def line(name, album, photos, text):
        return {"id": name, "album": album, "photos": list(photos), "sentences": [text, "The end."]}

    texts = {"fair": "We rode the wheel.", "zoo": "We fed the goats."}
    humans = [line(album, album, "ab", text) for album, text in texts.items()]
    other = line("x", "lake", "cd", "We swam.")
    told = [line(f"{album}1", album, "ab", texts[album]) for album in owners]
    files = write("p.jsonl", [*told, other]), "--references", write("r.jsonl", [*humans, other])
    flags = "--metric", "rouge-l", "--per-item", "--json"
    items = storyctl("score", *files, *flags).json["per_item"]
    assert len(items) == 3
    assert {name for name in items if items[name]["rouge-l"] == 100} == {*owners, "lake"}
