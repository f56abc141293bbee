"""`compare --quoted`: rows from papers are read as people save them, marked, and never tested."""

import csv
import io

import openpyxl
import pytest

from storyctl.api import compare

TABLE = "system,source,BLEU-4,ROUGE-L\nOld,Doe 2019,12.4,99.9\nOlder,,9.5,-\n"
FIGURES = {"Old": {"bleu-4": 12.4, "rouge-l": 99.9}, "Older": {"bleu-4": 9.5, "rouge-l": None}}


@pytest.fixture
def quoting(storyctl, write, albums):
    def run(content, *flags, name="quoted.csv"):
        files = write("a.json", albums.predictions), write("b.json", albums.system(1, skill=0.8))
        given = "--references", write("r.json", albums.references), "--resamples", 200
        given += "--metric", "bleu-4,rouge-l", "--quoted", write(name, content)
        return storyctl("compare", *files, *given, *flags)

    return run


def figures(outcome):
    return {row["name"]: row["scores"] for row in outcome.json["systems"] if row["quoted"]}


@pytest.mark.parametrize(
    "content",
    [
        TABLE,
        "Table 2: BLEU and ROUGE, on test\n\nMethod;B@4;R\nOld;12,4;99,9\n;;\nOlder;9,5;\n",
        "\tBleu_4\tROUGE_L\tYear\nOld\t12.4%\t99.9\t2019\nOlder\t9.5\tn/a\t2017\n",
        ",Model,BLEU 4 ↑,ROUGE (%)\n0,Old,12.4 ± 0.2,99.9*\n1,Older,9.5,NaN\n",
        "| System | B-4 | R-L |\n|:--|--:|--:|\n| Old | **12.4** | 99.9 |\n| Older | 9.5 | – |\n",
        "system,bleu4,rouge\nFrom scratch\nOld,12.4,99.9\nOlder,9.5,\n",
        {"Old": {"BLEU-4": 12.4, "ROUGE-L": "99.9"}, "Older": {"BLEU-4": 9.5, "ROUGE-L": None}},
        [{"name": name, "scores": scores} for name, scores in FIGURES.items()],
        {"systems": [{"name": name, **scores} for name, scores in FIGURES.items()]},
        '{"model": "Old", "B4": 12.4, "R": 99.9}\n{"model": "Older", "B4": 9.5}\n',
    ],
)
def test_every_layout_gives_the_same_rows(quoting, content):
    assert figures(quoting(content, "--json", name="quoted.txt")) == FIGURES


def test_a_workbook_gives_the_same_rows(quoting):
    book, saved = openpyxl.Workbook(), io.BytesIO()
    for row in [["Table 2"], [], ["Model", "B@4", "R"], ["Old", 12.4, 99.9], ["Older", 9.5]]:
        book.active.append(row)
    book.save(saved)
    assert figures(quoting(saved.getvalue(), "--json", name="quoted.xlsx")) == FIGURES


def test_quoted_rows_are_not_tested_and_move_no_figure(write, albums):
    systems = [albums.predictions, albums.system(1, skill=0.6)]
    settings = {"references": albums.humans, "metrics": ["bleu-4", "rouge-l"], "resamples": 200}
    alone = compare(systems, **settings)
    beside = compare(systems, quoted=write("q.csv", TABLE), **settings)
    assert (beside.systems[:2], beside.signature) == (alone.systems, alone.signature)
    old = beside.systems[2]
    assert (old.quoted, old.source) == (True, "Doe 2019")
    assert old.p_values == old.intervals == old.gaps == {"bleu-4": None, "rouge-l": None}
    assert len(compare(systems[:1], quoted=[write("q.csv", TABLE)], **settings).systems) == 3


@pytest.mark.parametrize("output_format", ["rich", "markdown", "latex", "csv"])
def test_every_format_marks_the_row_itself_and_never_as_the_best(quoting, output_format):
    text = quoting(TABLE, "--format", output_format).stdout
    lines = [line for line in text.splitlines() if "99.9" in line]
    assert len(lines) == 1 and "Old (quoted from Doe 2019)" in lines[0]
    assert "**" not in lines[0] and "textbf" not in lines[0]
    if output_format == "csv":
        quoted = [row["quoted"] for row in csv.DictReader(io.StringIO(text))]
        assert quoted == ["false"] * 4 + ["true"] * 4


def test_a_quoted_row_never_takes_a_measured_ones_name(quoting):
    assert list(figures(quoting("system,BLEU-4\na,12\n", "--json"))) == ["a (quoted)"]
    assert "(quoted) (quoted)" not in quoting("system,BLEU-4\na,12\n").stdout


def test_pycocoevalcaps_fractions_are_scaled_and_named_by_their_file(quoting):
    scores = {"Bleu_4": 0.33, "ROUGE_L": 0.55, "CIDEr": 1.1}
    outcome = quoting(scores, "--json", "--metric", "cider", name="theirs.json")
    assert figures(outcome) == {"theirs": {"bleu-4": 33, "rouge-l": 55, "cider": 110}}
    assert "multiplied by 100" in outcome.stderr


def test_one_small_figure_is_kept_with_a_warning(quoting):
    outcome = quoting("system,BLEU-4,ROUGE-L\nOld,0.9,25\n", "--json")
    assert figures(outcome) == {"Old": {"bleu-4": 0.9, "rouge-l": 25}}
    assert "Old has bleu-4 under 2" in outcome.stderr


def test_columns_that_are_left_out_are_named(quoting):
    notes = quoting("system,BLEU-4,SPICE,BLUE-3\nOld,12,8,20\n").stderr
    assert "left out SPICE" in notes and "no scores from BLUE-3" in notes


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("system,BLEU-4\nOld,twelve\n", "line 2: BLEU-4 is 'twelve'"),
        ("system,BLEU-4,CIDEr\nOld,12,4,9\n", "line 2: 4 cells stand under 3 columns"),
        ("system,BLEU-4,CIDEr\nOld,9\n", "line 2: 2 cells stand under 3 columns"),
        ("system,BLEU-4,B4\nOld,1,2\n", "BLEU-4, B4 name the same score"),
        ("system,BLEU-4\nOld,12\n,13\n", "line 3: the row names no system"),
        ('{"Old": {"B4": 12}, "Old": {"B4": 13}}', "duplicate key: Old"),
        ("metric,Old,Older\nBLEU-4,12,9\nCIDEr,8,7\n", "names a score"),
        ("Old,12.4\n", "no header that names a score"),
        ("", "is empty"),
        ('{"1": "a story"}', "holds no scores"),
        ("[[1, 2]]", "record 1: expected a JSON object"),
        ("system,BLEU-4\n" + "Old,12\n" * 1001, "limit of 1,000"),
    ],
    ids=lambda value: value[:30],
)
def test_a_faulty_file_is_refused_by_place(quoting, refusal, content, message):
    name = "quoted.json" if content.startswith(("{", "[")) else "quoted.csv"
    assert message in refusal(quoting(content, name=name))
