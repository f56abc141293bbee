import json
import re
from pathlib import Path

import pytest
from PIL import Image

from storyctl.study.blinding import blind_texts
from storyctl.study.design import Key

TYPED = ["Zed can’t row to Paris.", "so we (all of us) walked"]
TOKENS = ["[male] ca n't row to location .", "so we ( all of us ) walked"]


def blind(lower_case=False, **systems):
    texts = blind_texts({s: {"1": story} for s, story in systems.items()}, lower_case=lower_case)
    return {system: by_item["1"] for system, by_item in texts.items()}


@pytest.mark.parametrize("lower_case", [False, True])
def test_the_same_words_look_the_same_however_they_were_written(lower_case):
    texts = blind(
        lower_case,
        prose=["We can't see “Paris”.", "I think it’s far from Paris."],
        cased=["We ca n't see `` Paris '' .", "I think it 's far from Paris ."],
        sloppy=['we can\'t see "Paris" .', "i think it's far from Paris"],
    )
    expected = "We can't see \"Paris\". I think it's far from Paris."
    assert set(texts.values()) == {expected.lower() if lower_case else expected}


def test_beside_a_system_without_capitals_all_is_in_lower_case():
    texts = blind(
        tokens=["we ca n't see `` rose '' . i think it 's a rose ."],
        prose=["We can't see “Rose”.", "I think it’s a rose."],
    )
    assert set(texts.values()) == {"we can't see \"rose\". i think it's a rose."}


def test_prose_beside_prose_is_shown_as_written():
    stories = {"a": "We met at St. Anne's Church, a church on a hill.", "b": "It was 100% FUN!"}
    assert blind(**{system: [text] for system, text in stories.items()}) == stories


@pytest.mark.parametrize("man", ["[male]", "[ male ]", "[MALE]", "[male] [male]"])
def test_placeholders_become_names_that_hold_through_a_story(man):
    story = f"{man} met {man} in location location . {man} works at [organization] . <UNK> left ."
    found = re.fullmatch(
        r"(\w+) met (\w+) in (?!location)\w+\. (\w+) works at (?!org)\w+\. <unk> left\.",
        blind(mine=[story])["mine"],
    )
    assert found[1] == found[3] != found[2]


def test_a_word_that_only_looks_like_a_placeholder_stays():
    assert blind(mine=["the location was fine ."]) == {"mine": "the location was fine."}
    assert blind(mine=["We had a location scout."]) == {"mine": "We had a location scout."}


@pytest.mark.parametrize(
    "text", ["we saw the location harbor .", "[male] saw the location harbor."]
)
@pytest.mark.parametrize("case", [str.lower, lambda text: text.replace("harbor", "Harbor")])
def test_a_bare_placeholder_before_a_noun_gets_a_name(text, case):
    shown = blind(mine=[case(text), "[female] left"])["mine"]
    assert re.match(r"\w+ saw the (?!location)\w+ harbor\.", shown.lower())


def test_in_anonymised_stories_a_bare_placeholder_gets_a_name_too():
    text = blind(human=["[male] saw an organization game .", "location was the location ."])[
        "human"
    ]
    assert re.fullmatch(r"\w+ saw an (?!org)\w+ game\. (?!location)\w+ was the location\.", text)


@pytest.fixture
def vist(storyctl):
    """A dataset in VIST's layout, whose two albums each have two photo sequences."""
    Path("data/images/test").mkdir(parents=True)
    annotations = []
    for story in range(1, 5):
        for order, (typed, tokens) in enumerate(zip(TYPED, TOKENS, strict=True)):
            Image.new("RGB", (16, 16)).save(f"data/images/test/{story}{order}.jpg")
            ids = {"story_id": str(story), "album_id": f"90{story % 2}"}
            place = {"photo_flickr_id": f"{story}{order}", "worker_arranged_photo_order": order}
            annotations.append([ids | place | {"text": tokens, "original_text": typed}])
    Path("data/test.story-in-sequence.json").write_text(json.dumps({"annotations": annotations}))
    Path("by-story.json").write_text(json.dumps(dict.fromkeys("1234", "Ann rowed.")))
    Path("by-album.json").write_text(json.dumps(dict.fromkeys(["900", "901"], "Ann rowed.")))


def exported(storyctl, *flags):
    outcome = storyctl("study", "export", *flags)
    assert outcome.status == 0, outcome.stderr
    return Key.read(Path("study-key.json")), outcome.stderr


@pytest.mark.parametrize("flags", [[], ["--references", "data/test.story-in-sequence.json"]])
def test_human_stories_are_shown_as_typed_and_kept_as_tokens(vist, storyctl, flags):
    item = exported(storyctl, "by-story.json", "--human", *flags)[0].items["1"]
    assert item.texts["human"] == "Zed can't row to Paris. So we (all of us) walked."
    assert item.sentences["human"] == TOKENS


def test_photos_that_a_file_does_not_name_are_not_guessed(vist, storyctl):
    key, said = exported(storyctl, "by-album.json", "--human")
    assert "--photos-from" in said and "The pages show no photos" in said
    assert [item.photos for item in key.items.values()] == [[], []]
    assert list(key.criteria) == ["coherence", "expressiveness"]
    assert "data:image" not in Path("study/rater-01.html").read_text()


def test_stated_photos_are_shown(vist, storyctl):
    stated = [{"album": "901", "photos": ["30", "31"]}, {"album": "900", "photos": ["40", "41"]}]
    Path("photos.json").write_text(json.dumps(stated))
    key, _ = exported(storyctl, "by-album.json", "--human", "--photos-from", "photos.json")
    assert sorted(item.photos for item in key.items.values()) == [["30", "31"], ["40", "41"]]
    assert "relevance" in key.criteria
