"""Runaway input is refused by the name of its limit, and large real input is not."""

import os

import pytest

from storyctl.files.text import MAX_FILE_BYTES, MAX_NESTING
from storyctl.formats.story_file import MAX_TEXT_CHARACTERS


def test_an_overlong_prediction_or_reference(scored, albums, refusal):
    endless = "and so on " * 100_000
    for outcome in (
        scored(albums.predictions | {"3": endless}),
        scored(albums.predictions, references=albums.references | {"3": [endless]}),
    ):
        message = refusal(outcome)
        assert "the text for 3 has 1,000,000 characters" in message
        assert f"limit of {MAX_TEXT_CHARACTERS:,}" in message


def test_a_story_of_two_thousand_words_is_scored(scored, albums):
    long = " ".join([albums.predictions["3"]] * 100)
    assert len(long.split()) > 2000
    assert scored(albums.predictions | {"3": long}).json["per_item"]["3"]["meteor"] > 0


def test_an_overlong_cell(scored, write, refusal):
    assert "over the limit" in refusal(scored(write("p.csv", f"id,text\n1,{'a ' * 500_000}\n")))


def test_an_oversized_file(scored, write, refusal):
    path = write("huge.json", "")
    os.truncate(path, MAX_FILE_BYTES + 1)
    assert "huge.json is larger than the limit of 1,024 MiB" in refusal(scored(path))


@pytest.mark.parametrize("depth", [MAX_NESTING + 1, 200_000])
@pytest.mark.parametrize(("opening", "closing"), [("[", "]"), ('{"a":', "}")])
@pytest.mark.parametrize("name", ["deep.json", "deep.jsonl"])
def test_deep_nesting(scored, write, refusal, name, opening, closing, depth):
    path = write(name, opening * depth + "1" + closing * depth)
    assert f"deeper than the limit of {MAX_NESTING} levels" in refusal(scored(path))


def test_brackets_in_a_text_are_not_nesting(scored, albums):
    assert scored(albums.predictions | {"1": "[" * 500}).json["items"] == 6


def test_a_number_of_endless_digits(scored, write, refusal):
    path = write("p.json", f'[{{"id": {"7" * 10_000}, "text": "a"}}]')
    assert "thousands of digits" in refusal(scored(path))
