"""Runaway input is refused by the name of its limit, and large real input is not."""

import json
import os
import resource
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from storyctl.data.stories import MAX_TEXT_CHARACTERS
from storyctl.files.text import MAX_FILE_BYTES, MAX_NESTING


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


def under_two_gigabytes(*arguments, words=("score",), kind=resource.RLIMIT_AS):
    def cap():
        resource.setrlimit(kind, (2 * 10**9,) * 2)

    command = [sys.executable, "-m", "storyctl", *words, *map(str, arguments), "--json"]
    environment = os.environ | {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
    done = subprocess.run(command, capture_output=True, text=True, preexec_fn=cap, env=environment)
    assert "Traceback" not in done.stderr
    return done


@pytest.mark.slow
def test_texts_at_the_limit_are_scored_in_two_gigabytes(write):
    longest = " ".join(f"w{number}" for number in range(5000))[:MAX_TEXT_CHARACTERS]
    texts = {"1": longest, "2": "a dog ."}
    path = write("p.json", texts)
    done = under_two_gigabytes(path, "--references", path, "--protocol", "vist-album", "--clean")
    assert json.loads(done.stdout)["scores"]["meteor"] == pytest.approx(100, abs=0.1)


def at_the_size_limit(path):
    path.touch()
    os.truncate(path, MAX_FILE_BYTES)


def of_many_rows(path):
    path.write_bytes(b"id,text\n" + b"1,a\n" * 6_000_000)


def of_one_text_many_times(path):
    import pyarrow as pa
    import pyarrow.parquet as pq

    texts = pa.DictionaryArray.from_arrays([0] * 200_000, ["a " * 9_000])
    pq.write_table(pa.table({"id": range(200_000), "text": texts}), path, store_schema=False)


def that_unpacks_past_the_limit(path):
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("xl/workbook.xml", "")
        archive.infolist()[0].file_size = MAX_FILE_BYTES + 1


@pytest.mark.slow
@pytest.mark.parametrize(
    "make", [at_the_size_limit, of_many_rows, of_one_text_many_times, that_unpacks_past_the_limit]
)
def test_a_file_that_cannot_fit_in_two_gigabytes_is_refused_by_name(tmp_path, make):
    make(path := tmp_path / "large.csv")
    done = under_two_gigabytes(path, "--references", path)
    assert done.returncode == 1
    assert f"too little memory to read {path}" in done.stderr or "1,024 MiB" in done.stderr


@pytest.mark.slow
@pytest.mark.parametrize(
    ("rows", "cause"),
    [
        (1_500_000, "too little memory to read"),
        (6_000_000, "too little memory to read"),
        (6_200_000, "larger than the limit of 128 MiB"),
    ],
)
def test_a_studys_answers_that_cannot_fit_under_a_cap_on_data_are_refused(tmp_path, rows, cause):
    key = Path(__file__).parents[1] / "frozen" / "v1" / "study-key.json"
    (path := tmp_path / "a.csv").write_bytes(
        b"study,question\n" + b"tsxcpwfhms,njrxmjznqs\n" * rows
    )
    done = under_two_gigabytes(
        path, "--key", key, words=("study", "report"), kind=resource.RLIMIT_DATA
    )
    assert done.returncode == 1
    assert cause in done.stderr
