"""What must not move a score, and what must never pass unmentioned."""

import pytest

from storyctl.scoring.protocols import PROTOCOLS


@pytest.mark.parametrize("flags", [(), ("--verbatim",), ("--protocol", "coco")])
@pytest.mark.parametrize("separator", ["\n", "\r\n", "\t", "\u2028", "|||"])
def test_separators_score_as_a_space_and_shift_no_item(scored, albums, separator, flags):
    predictions = {name: t.replace(" ", separator, 3) for name, t in albums.predictions.items()}
    references = {
        name: [text.replace(" ", separator, 2) for text in texts]
        for name, texts in albums.references.items()
    }
    expected = scored(albums.predictions, *flags).json
    assert scored(predictions, *flags, references=references).json == expected


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_stray_white_space_changes_nothing(scored, albums, protocol):
    texts = {story.id: albums.predictions[story.album] for story in albums.humans[::3]}
    spaced = {name: "\ufeff  " + t.replace(" ", " \xa0 ") + "\n" for name, t in texts.items()}
    flags = "--protocol", protocol, "--subset"
    official = albums.story_in_sequence
    expected = scored(texts, *flags, references=official).json
    assert scored(spaced, *flags, references=official).json == expected


def test_prose_scores_as_its_tokens_unless_verbatim(scored, albums):
    tokens = albums.predictions | {"1": "we had a great time . [male] did n't go home , though !"}
    prose = tokens | {"1": "We had a great time. [male] didn’t go home, though!"}
    references = albums.references | {"1": [tokens["1"]]}
    assert scored(prose, references=references).json == scored(tokens, references=references).json
    untreated = scored(prose, "--verbatim", references=references).json
    assert untreated["per_item"]["1"]["rouge-l"] < 60
    assert "|tok:verbatim|" in untreated["signature"]


def test_each_score_stays_on_its_id_whatever_the_order_or_the_ids_type(scored, albums):
    texts = albums.predictions | {"5": albums.references["5"][1]}
    result = scored([{"id": int(name), "text": texts[name]} for name in "351624"]).json
    assert result == scored(texts).json
    assert [name for name, item in result["per_item"].items() if item["rouge-l"] == 100] == ["5"]


def test_duplicate_ids_are_counted_and_named_even_under_subset(scored, write, albums, refusal):
    names = ("1", 1, 2, 3, 3.0, 4, 5, 6)
    records = [{"id": name, "text": f"dog {n} ."} for n, name in enumerate(names)]
    assert "2 duplicate ids: 1, 3" in refusal(scored(records, "--subset"))
    path = write("twice.json", '{"1": "a", "2": "b", "1": "c"}')
    assert "1 duplicate key: 1" in refusal(scored(path))


def test_missing_and_unknown_ids_are_counted_and_named(scored, albums, refusal):
    texts = {name: albums.predictions[name] for name in "1234"} | {"77": "a dog ."}
    message = refusal(scored(texts))
    assert "2 albums missing a prediction (5, 6)" in message
    assert "1 unknown id with no references (77)" in message
    assert "--subset" in message


def test_a_subset_scores_the_shared_ids_and_shows_in_the_signature(scored, albums):
    texts = {name: albums.predictions[name] for name in "1234"}
    outcome = scored(texts | {"77": "a dog ."}, "--subset")
    alone = scored(texts, references={name: albums.references[name] for name in texts}).json
    assert outcome.json["scores"] == alone["scores"]
    assert "|items:4|subset:4/6|" in outcome.json["signature"]
    assert "left out 2 albums missing a prediction and 1 unknown id" in outcome.stderr
    assert "subset" not in scored(albums.predictions, "--subset").json["signature"]


def test_files_with_no_id_in_common_show_examples_of_both(scored, refusal):
    message = refusal(scored({"a": "a dog .", "b": "a cat ."}, "--subset"))
    assert "The predictions have a, b; the references have 1, 2, 3" in message


def test_the_lowest_story_id_stands_for_an_album_in_any_order(scored, albums):
    texts = {
        story.id: albums.predictions[story.album] if story.id.endswith("01") else "no ."
        for story in reversed(albums.humans)
    }
    outcome = scored(texts, references=albums.story_in_sequence)
    assert outcome.json == scored(albums.predictions).json
    assert "lowest story id, and passed over 12 stories" in outcome.stderr


def test_the_first_line_stands_for_an_album_that_repeats(scored, write, albums):
    lines = [f"{name}\t{text}\n{name}\tno .\n" for name, text in albums.predictions.items()]
    outcome = scored(write("prediction_test", "".join(lines)))
    assert outcome.json == scored(albums.predictions).json
    assert "first story in the file, and passed over 6 stories" in outcome.stderr


@pytest.mark.parametrize("flags", [(), ("--verbatim",)])
@pytest.mark.parametrize("empty", ["", " \n", None, []])
def test_an_empty_prediction_scores_zero_counts_and_is_mentioned(scored, albums, empty, flags):
    outcome = scored(albums.predictions | {"2": empty}, *flags)
    result = outcome.json
    assert result["items"] == 6
    assert set(result["per_item"]["2"].values()) == {0}
    rouge = [item["rouge-l"] for item in result["per_item"].values()]
    assert result["scores"]["rouge-l"] == pytest.approx(sum(rouge) / 6)
    assert "1 empty prediction" in outcome.stderr


def test_a_system_that_wrote_nothing_scores_zero(scored, albums):
    result = scored(dict.fromkeys(albums.predictions, ""), "--metric", "default,diagnostics").json
    assert set(result["scores"].values()) == {0}


def test_cider_of_one_item_is_undefined_and_the_remedy_works(scored, write, albums):
    one = {"1": albums.predictions["1"]}
    outcome = scored(one, "--subset")
    assert outcome.json["scores"]["cider"] is None
    assert outcome.json["scores"]["bleu-1"] > 0
    assert "--set metric.cider.frequencies=FILE" in outcome.stderr

    larger = write("larger.json", albums.references)
    remedied = scored(one, "--subset", "--set", f"metric.cider.frequencies={larger}").json
    among_all = scored(albums.predictions).json["per_item"]["1"]["cider"]
    assert remedied["scores"]["cider"] == pytest.approx(among_all)
    assert "|cider.frequencies:" in remedied["signature"]
