"""The five output formats hold the same figures, and users' text stays text in each."""

import csv
import io
import re

import pytest
from markdown_it import MarkdownIt

NAME = r"[bold]a_b[/bold] | <i>*50%*</i> & $x^2$ \input{f} `#1` :smile:"


@pytest.fixture
def shown(storyctl, write, albums):
    def run(output_format, *flags, name="ours"):
        files = write("base.json", albums.predictions), write("b.json", albums.system(1, skill=1))
        outcome = storyctl(
            *("compare", files[0], f"{name}={files[1]}", "--metric", "rouge-l", *flags),
            *("--references", write("r.json", albums.references), "--format", output_format),
        )
        return outcome.json if output_format == "json" else outcome.stdout

    return run


def rows(text):
    return list(csv.DictReader(io.StringIO(text)))


@pytest.mark.parametrize("output_format", ["rich", "markdown", "latex"])
def test_tables_hold_the_score_its_margin_a_star_and_the_signature(shown, output_format):
    result, text = shown("json"), shown(output_format)
    base = result["systems"][0]
    low, high = base["intervals"]["rouge-l"]
    assert f"{base['scores']['rouge-l']:.2f}" in text
    assert f"{(high - low) / 2:.2f}" in text
    assert re.search(r"\*100\.00|100\.00(\*\*\\|\}\{)\*", text)
    assert result["signature"] in text


def test_csv_keeps_every_digit(shown):
    result = shown("json")
    for row, system in zip(rows(shown("csv")), result["systems"], strict=True):
        assert float(row["score"]) == system["scores"]["rouge-l"]
        assert [float(row["low"]), float(row["high"])] == system["intervals"]["rouge-l"]
        assert row["signature"] == result["signature"]


def test_the_terminal_shows_no_markup_and_no_escapes(shown):
    assert NAME in shown("rich", name=NAME)
    assert "\x1b" not in shown("rich", name="\x1b[2Jours")


def test_markdown_renders_a_name_as_one_cell_of_plain_text(shown):
    tokens = MarkdownIt("commonmark").enable("table").parse(shown("markdown", name=NAME))
    cells = [tokens[n + 1].children for n, token in enumerate(tokens) if token.type == "td_open"]
    assert len(cells) == 4
    assert [(part.type, part.content) for part in cells[2]] == [("text", NAME)]


def test_latex_escapes_every_special_character(shown):
    row = shown("latex", name=NAME + "\n~").splitlines()[5]
    assert row.startswith(
        r"{[}bold]a\_b{[}/bold] \textbar{} \textless{}i\textgreater{}{*}50\%{*}"
        r"\textless{}/i\textgreater{} \& \$x\textasciicircum{}2\$ \textbackslash{}input\{f\} "
        r"`\#1` :smile: \textasciitilde{} & \textbf{100.00}"
    )


@pytest.mark.parametrize("name", ["=1+1", "+1", "-1", "@SUM(A1)", " =1"])
def test_csv_gives_a_spreadsheet_no_formula(storyctl, write, name):
    path = write("p.json", {f"{name}x": "a dog", "2": "a cat"})
    flags = "--protocol", "coco", "--per-item", "--format", "csv"
    outcome = storyctl("score", path, "--references", path, *flags)
    assert {row["id"] for row in rows(outcome.stdout)} == {f"'{name.strip()}x", "2"}


def test_csv_keeps_commas_and_quotes_in_one_cell(shown):
    assert rows(shown("csv", name='a, "b"'))[1]["system"] == 'a, "b"'


def test_per_item_lists_each_item_of_each_system(shown):
    found = [(row["system"], row["id"]) for row in rows(shown("csv", "--per-item"))]
    assert found == [(system, item) for system in ("base", "ours") for item in "123456"]


def test_score_prints_results_on_stdout_and_choices_on_stderr(storyctl, scored, albums):
    result = scored(albums.predictions).json
    outcome = storyctl("score", "preds.json", "--references", "refs.json")
    assert re.search(rf"CIDEr +{result['scores']['cider']:.2f}", outcome.stdout)
    assert outcome.stdout.splitlines()[-1] == result["signature"]
    assert "Protocol: vist-album" in outcome.stderr
