import csv
import json
from pathlib import Path

import pytest

from storyctl.config import Config
from storyctl.data.choices import reading_tables_by
from storyctl.errors import StoryctlError
from storyctl.study.ratings import read_ratings

ROWS = [
    {"system": "ab"[n // 6], "id": n % 6, "story": f"tale {n}", "wit": n % 5 + 1, "pace": n % 3 + 1}
    for n in range(12)
]


@pytest.fixture(params=["csv", "json"])
def read(request, tmp_path):
    def run(rows, *aspects):
        with (path := Path(tmp_path, f"ratings.{request.param}")).open("w", newline="") as file:
            if request.param == "json":
                json.dump(rows, file)
            else:
                csv.writer(file).writerows([rows[0], *(row.values() for row in rows)])
        return read_ratings(path, aspects)

    return run


def with_column(name, cell):
    return [{name: cell(n)} | row for n, row in enumerate(ROWS)]


@pytest.mark.parametrize(
    "name",
    [
        "",
        "Unnamed: 0",
        "#",
        "level_0",
        "Annotator",
        "rater no.",
        "HITId",
        "TimeInSeconds",
        "Time (s)",
    ],
)
def test_bookkeeping_is_not_a_rating(read, name):
    assert read(with_column(name, lambda n: n % 4)) == read(ROWS)


@pytest.mark.parametrize("name", ["Rater 1", "judge_score", "sentence order", "time_coherence"])
def test_a_rating_may_have_such_a_word_in_its_name(read, name):
    assert name.lower() in read(with_column(name, lambda n: n % 4))[0].aspects


@pytest.mark.parametrize(
    ("cell", "doubt"), [(lambda n: (5 * n) % 12, "counts the rows"), (lambda n: 40 + n % 7, "46")]
)
def test_a_doubtful_column_is_named_until_the_user_chooses(read, cell, doubt):
    rows = with_column("k", cell)
    with pytest.raises(StoryctlError, match=f"column 'k' .*{doubt}"):
        read(rows)
    assert read(rows, "wit", "pace") == read(ROWS)
    assert read(rows, "k")[0].aspects == ["k"]


@pytest.mark.parametrize("missing", ["NA", "n/a", "#N/A", "-", "", None, float("nan")])
def test_a_missing_rating_is_left_out(read, missing):
    assert read([ROWS[0] | {"pace": missing}, *ROWS[1:]])[0].raters == [{"wit": 1}]


@pytest.mark.parametrize("spelt", [" A", "a.", "\uff41"])
def test_one_system_may_be_spelt_in_two_ways(read, spelt):
    assert read([ROWS[0] | {"system": spelt}, *ROWS[1:]]) == read(ROWS)


def test_the_systems_may_be_called_models(read):
    rows = [{name.replace("system", "Model"): cell for name, cell in r.items()} for r in ROWS]
    assert read(rows) == read(ROWS)


def test_a_system_with_few_stories_is_named(read, caplog):
    read([ROWS[0] | {"system": "aa"}, *ROWS[1:]])
    assert "the system 'aa' has only 1 story" in caplog.text


def test_bookkeeping_among_one_raters_ratings_is_not_a_rating(tmp_path):
    def read(extra, **top):
        told = ({"system": "a", "id": n, "story": "tale"} for n in range(3))
        records = [r | top | {"ratings": [{"wit": 2} | extra]} for r in told]
        (path := tmp_path / "ratings.json").write_text(json.dumps(records))
        return read_ratings(path)

    assert read({"annotator": 1, "worker": "W7", "seconds": 5}) == read({})
    assert read({"length": 3}, format="storyctl-ratings-1")[0].aspects == ["wit", "length"]


def test_a_long_table_has_a_row_for_each_aspect(read):
    rows = [
        {name: row[name] for name in ("system", "id", "story")} | {"Aspect": a, "Score": row[a]}
        for row in ROWS
        for a in ("wit", "pace")
    ]
    for aspects in (["wit"], ["wit", "pace"]):
        found, wide = ([rated.mean(aspects) for rated in read(r, *aspects)] for r in (rows, ROWS))
        assert found == wide
    # Two aspects are not two raters, who would give a ceiling.
    assert len(read(rows)[0].means_by_rater(["wit", "pace"])) < 2


def test_a_file_without_texts_gets_a_message(read):
    with pytest.raises(StoryctlError, match="text"):
        read([{name: cell for name, cell in row.items() if name != "story"} for row in ROWS])


def settings(**data):
    return reading_tables_by(Config({"data": data}))


def rated(values):
    return [{"system": "a", "id": n, "story": "tale", "wit": v} for n, v in enumerate(values)]


@pytest.mark.parametrize(
    ("scale", "codes"),
    [
        (range(1, 6), [-99]),
        (range(1, 6), [-99] * 60),
        (range(1, 6), [-1]),
        (range(1, 6), [9, 9]),
        (range(1, 6), [7]),
        (range(1, 8), [9]),
        (range(1, 8), [-77, -88, 999]),
        (range(-3, 4), [99]),
        (range(0, 101, 10), [-9]),
        (range(0, 101, 10), [999]),
    ],
)
def test_a_rating_far_off_its_scale_is_refused_until_the_scale_is_stated(read, scale, codes):
    rows = rated([*scale] * 5 + codes)
    with pytest.raises(StoryctlError, match=f"'wit' is {codes[0]}, .* {scale[0]} to {scale[-1]}"):
        read(rows)
    with settings(scale=f"{scale[0]},{scale[-1]}"):
        assert read(rows) == read(rows[: -len(codes)])


@pytest.mark.parametrize(
    "values",
    [
        [-2, -1, 0, 1, 2],
        [-1, 0, 1, 2, 3],
        [-5, 0, 5],
        [0] * 30 + [-0.1, -2],
        [40, 50, 60] * 10 + [100, 0],
        [1, 2, 3, 10],
        [0, 100],
    ],
)
def test_an_uneven_scale_is_no_code(read, values):
    assert [one.raters[0]["wit"] for one in read(rated(values))] == values


def test_each_part_of_a_table_of_ratings_can_be_named(read):
    names = {"system": "Arm", "id": "Clip", "story": "Shown"}
    rows = [{names.get(k, k): cell for k, cell in r.items()} | {"Asked": "Tell it."} for r in ROWS]
    with settings(columns={"system": "Arm", "id": "Clip", "text": "Shown", "rating": "pace"}):
        found = read(rows)
    assert found == read(ROWS, "pace")
