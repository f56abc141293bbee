"""Any table can be scored by saying what is where, and what is no text is not scored as one."""

import io
import json
import re
import shlex
import zipfile

import openpyxl
import pytest

from storyctl.api import compare, score

TEXTS = {
    "1": "The ferry left at dawn. Gulls followed it.",
    "2": "A tram climbed the hill. We got off at the top.",
    "3": "Snow fell on the market. Nobody went home.",
}
OTHER = "It was a day like any other day."
FLAGS = "--protocol", "vist-album", "--metric", "rouge-l", "--json"


@pytest.fixture
def run(storyctl, write):
    """Score records against the references that are given, by default their own texts."""

    def scored(records, *settings, references=TEXTS, name="out.jsonl"):
        named = ("--references", write("refs.json", references)) if references else ()
        flags = [part for setting in settings for part in ("--set", f"data.{setting}")]
        return storyctl("score", write(name, records), *named, *flags, *FLAGS)

    return scored


def is_perfect(outcome):
    return outcome.json["scores"]["rouge-l"] == 100 and outcome.json["items"] == 3


def offered(outcome):
    lines = re.findall(r"(?m)^ +(--set .*)$", outcome.stderr)
    return [[word.removeprefix("data.") for word in shlex.split(line)[1::2]] for line in lines]


def test_each_rival_column_is_offered_as_a_flag_that_works(run):
    records = [{"id": n, "base model": OTHER, "7B $tuned": text} for n, text in TEXTS.items()]
    first, second = offered(run(records))
    assert not is_perfect(run(records, *first)) and is_perfect(run(records, *second))
    assert is_perfect(run(records, "columns.text=7B $tuned"))


def test_a_name_that_no_table_has_is_refused_unless_it_is_the_workspaces(run, refusal, write):
    records = [{"id": n, "text": OTHER, "tuned": text} for n, text in TEXTS.items()]
    assert "names 'tunde'" in refusal(run(records, "columns.prediction=tunde"))
    assert "none of the parts" in refusal(run(records, "columns.predicton=tuned"))
    write("storyctl.toml", '[data.columns]\ntext = "Description"\nprediction = "tuned"\n')
    assert is_perfect(run(records))


def test_an_id_under_any_name_can_be_chosen_for_each_table(run):
    records = [{"clip": n, "seconds": 4, "hyp": text} for n, text in TEXTS.items()]
    assert ["columns.id=clip"] in offered(run(records))
    references = [{"video": n, "by": "me", "ref": text} for n, text in reversed(TEXTS.items())]
    assert is_perfect(run(records, "columns.id=clip,video", references=references))


def test_one_table_of_several_texts_holds_both_sides(run):
    records = [{"image/key": n, "A-1": t, "A-2": t, "B": OTHER} for n, t in TEXTS.items()]
    assert is_perfect(
        run(records, "columns.prediction=A-2", "columns.reference=A-1", references=None)
    )
    records = [{"mine": text, "theirs": OTHER, "gold": text} for text in TEXTS.values()]
    assert is_perfect(run(records, "columns.text=mine", references=None))


@pytest.mark.parametrize("wrapped", [False, True])
def test_a_harnesss_log_opens_as_it_is(run, wrapped):
    records = [
        {
            "doc_id": int(n) - 1,
            "doc": {"question": "What happened here?"},
            "target": str([text, OTHER]),
            "arguments": [["Tell a story.", {"until": []}]],
            "resps": [[f"Sure thing. {text}"]],
            "filtered_resps": [text],
        }
        for n, text in TEXTS.items()
    ]
    log = json.dumps({"args": {"model": "m"}, "logs": records}) if wrapped else records
    assert is_perfect(run(log, references=None))
    assert not is_perfect(run(log, "columns.prediction=resps.0.0", references=None))


def test_the_path_to_a_text_inside_a_reply_is_offered(run):
    records = [
        {"custom_id": n, "response": {"choices": [{"message": {"content": text}}]}}
        for n, text in TEXTS.items()
    ]
    [flags] = offered(run(records))
    assert flags == ["columns.prediction=response.choices.0.message.content"]
    assert is_perfect(run(records, *flags))


def test_a_chat_without_an_answer_is_refused_by_place(run, refusal):
    turns = {n: [{"role": "assistant", "content": text}] for n, text in TEXTS.items()}
    assert is_perfect(run([{"id": n, "messages": own} for n, own in turns.items()]))
    turns["2"][0]["role"] = "user"
    message = refusal(run([{"id": n, "messages": own} for n, own in turns.items()]))
    assert "out.jsonl, line 2" in message and "assistant's turn" in message


def test_a_table_of_several_systems_is_scored_one_at_a_time_and_compared_whole(run, write):
    records = [
        {"SYS": system, "seg_id": n, "hyp": text if system == "Up-Down" else OTHER, "P": 4}
        for n, text in TEXTS.items()
        for system in ("Plain", "Up-Down")
    ]
    references = [{"seg_id": n, "set_id": n, "refs": [text]} for n, text in TEXTS.items()]
    assert offered(run(records, references=references)) == [["system=Plain"], ["system=Up-Down"]]
    assert is_perfect(run(records, "system=Up-Down", references=references))
    given = {"references": TEXTS, "protocol": "vist-album", "metrics": "rouge-l", "resamples": 200}
    plain, best = compare(write("out.jsonl", records), **given).systems
    assert (plain.name, best.name, best.scores["rouge-l"]) == ("Plain", "Up-Down", 100)


@pytest.mark.parametrize(
    "header", ["story_id,text,n", "album,text,n", "story_id,text,mood", "album,text,mood"]
)
def test_references_that_may_be_sentences_are_not_scored_as_stories(storyctl, write, header):
    parts = [(n, k, s) for n, t in TEXTS.items() for k, s in enumerate(re.split(r"(?<=\.) ", t))]
    rows = [f"{n},{text},{k if header.endswith('n') else 'calm'}" for n, k, text in parts]
    files = write("p.json", TEXTS), "--references", write("r.csv", "\n".join([header, *rows]))
    joined, *_, apart = offered(storyctl("score", *files, *FLAGS))
    assert is_perfect(storyctl("score", *files, "--set", f"data.{joined[0]}", *FLAGS))
    assert apart == ["columns.references.position=none"]
    assert not is_perfect(storyctl("score", *files, "--set", f"data.{apart[0]}", *FLAGS))


def test_an_albums_several_whole_stories_need_no_question(storyctl, write):
    rows = [f"{n},{told}" for n, text in TEXTS.items() for told in (text, f"{OTHER} It ended.")]
    files = write("p.json", TEXTS), "--references", write("r.csv", "\n".join(["album,text", *rows]))
    assert is_perfect(storyctl("score", *files, *FLAGS))


def test_a_workbooks_escaped_characters_are_not_words(run):
    book, saved, changed = openpyxl.Workbook(), io.BytesIO(), io.BytesIO()
    for row in [("id", "story"), *((n, t.replace(". ", ".@\n")) for n, t in TEXTS.items())]:
        book.active.append(row)
    book.save(saved)
    with zipfile.ZipFile(saved) as old, zipfile.ZipFile(changed, "w") as new:
        for name in old.namelist():
            new.writestr(name, old.read(name).replace(b"@", b"_x0009__x000D_"))
    assert is_perfect(run(changed.getvalue(), name="out.xlsx"))


@pytest.mark.parametrize("blank", ["", "  ", None, float("nan")])
def test_a_blank_reference_is_no_reference(write, blank):
    first = {n: text.replace("the", "a") for n, text in TEXTS.items()}
    second = {"1": OTHER, "2": blank, "3": "Snow fell."}
    settings = {"protocol": "vist-album", "metrics": ["bleu", "cider"]}
    plain = {n: [text, second[n]] if n != "2" else [text] for n, text in first.items()}
    expected = score(TEXTS, references=plain, **settings)
    lines = [
        write(
            f"{number}.txt", "".join(f"{t if isinstance(t, str) else ''}\n" for t in side.values())
        )
        for number, side in enumerate((TEXTS, first, second))
    ]
    for predictions, references in (
        (TEXTS, [first, second]),
        (TEXTS, {n: [text, second[n]] for n, text in first.items()}),
        (lines[0], lines[1:]),
    ):
        found = score(predictions, references=references, **settings)
        assert (found.scores, found.signature) == (expected.scores, expected.signature)


def test_an_item_with_only_blank_references_is_refused(run, refusal):
    message = refusal(run(TEXTS, references=TEXTS | {"2": ""}, name="out.json"))
    assert "1 unknown id with no references (2)" in message


def test_quoted_rows_take_their_names_from_a_chosen_column(write):
    quoted = write("q.csv", "Venue,Approach,Taken from,ROUGE-L\nACL,Old,Doe 2019,12\n")
    columns = {"data.columns.system": "Approach", "data.columns.source": "Taken from"}
    given = {"references": TEXTS, "protocol": "vist-album", "metrics": "rouge-l", "resamples": 200}
    row = compare([TEXTS], quoted=quoted, set=columns, **given).systems[-1]
    assert (row.name, row.source) == ("Old", "Doe 2019")


def test_a_study_reads_its_stories_and_ratings_by_the_chosen_columns(storyctl, write):
    rows = [
        {"Arm": arm, "clip": n, "shown": text if arm == "new" else OTHER, "asked": "Tell it."}
        | {"Note": -99 if rater == int(n) else rater + 2 * (arm == "new")}
        for arm in ("old", "new")
        for n, text in TEXTS.items()
        for rater in (1, 2, 3)
    ]
    named = {"system": "Arm", "id": "clip", "text": "shown", "rating": "Note"}
    flags = [f"--set=data.columns.{part}={name}" for part, name in named.items()]
    command = "study", "agreement", write("r.json", rows), "--references", write("h.json", TEXTS)
    assert "'Note' is -99" in storyctl(*command, *flags, *FLAGS).stderr
    outcome = storyctl(*command, *flags, "--set=data.scale=1,5", "--resamples=20", *FLAGS)
    assert outcome.status == 0 and "took 6 values off data.scale" in outcome.stderr
