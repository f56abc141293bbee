import csv
import io
import os
import shutil
from pathlib import Path
from random import Random

import numpy as np
import pytest
from scipy.stats import ttest_rel, wilcoxon
from statsmodels.stats import inter_rater
from statsmodels.stats.multitest import multipletests

from storyctl.study.analysis import fleiss_kappa, krippendorff_alpha
from study.conftest import sound_answer, write_answers


@pytest.fixture
def report(storyctl):
    return lambda *flags: storyctl("study", "report", "answers", "--json", *flags).json


def test_kappa_is_statsmodels():
    table = np.random.default_rng(0).integers(3, size=(40, 4))
    table[:20] = table[:20, :1]
    theirs = inter_rater.fleiss_kappa(inter_rater.aggregate_raters(table)[0])
    assert fleiss_kappa(table.tolist()) == pytest.approx(theirs)
    assert fleiss_kappa([[1, 1], [1, 1], [2]]) is None


def test_alpha_is_that_of_krippendorffs_worked_example():
    # Four observers and twelve units, with gaps (Computing Krippendorff's Alpha-Reliability, 2011).
    rows = ["123321412...", "1233224125.3", ".3332342251.", "12332441251."]
    units = [[float(value) for value in unit if value != "."] for unit in zip(*rows, strict=True)]
    assert krippendorff_alpha(units, "nominal") == pytest.approx(0.743, abs=5e-4)
    assert krippendorff_alpha(units, "interval") == pytest.approx(0.849, abs=5e-4)


def test_rates_tests_and_kappa_follow_from_the_answers(export, report):
    key, random, given = export("--human", "--criterion", "wit", "--per-page", 50), Random(0), {}

    def noisy(key, question):
        answer = sound_answer(key, question) if random.random() < 0.6 else random.choice("AB")
        if not question.is_check:
            pair = tuple(system for system in key.systems if system in question.systems)
            sign = {"A": 1, "tie": 0, "B": -1}[answer] * (
                1 if pair[0] == question.systems[0] else -1
            )
            given.setdefault(pair, {}).setdefault(question.item, []).append(sign)
        return answer

    for rater in key.raters:
        write_answers(key, rater, answer=noisy)
    found = report()

    p_values = []
    for result in found["results"]:
        by_item = given[result["system"], result["against"]]
        albums = {}
        for item, signs in by_item.items():
            albums.setdefault(key.items[item].album, []).extend(signs)
        p_values.append(wilcoxon(np.round([np.mean(a) for a in albums.values()], 9)).pvalue)
        votes = ttest_rel(*([signs.count(side) for signs in by_item.values()] for side in (1, -1)))
        assert (result["t_statistic"], result["t_test_p_value"]) == pytest.approx(tuple(votes))
        own = inter_rater.aggregate_raters([*by_item.values()])[0]
        assert result["fleiss_kappa"] == pytest.approx(inter_rater.fleiss_kappa(own))
        low, high = result["intervals"]["win"]
        assert low < result["scores"]["win"] < high
        assert result["scores"]["win"] == pytest.approx(
            100 * np.mean(np.equal([*by_item.values()], 1))
        )
    assert [r["p_value"] for r in found["results"]] == pytest.approx(
        multipletests(p_values, method="holm")[1]
    )
    table = inter_rater.aggregate_raters(
        [s for by_item in given.values() for s in by_item.values()]
    )[0]
    assert found["agreement"][0]["fleiss_kappa"] == pytest.approx(inter_rater.fleiss_kappa(table))


@pytest.mark.parametrize("design", ["pairwise", "sliders"])
def test_a_careless_rater_is_flagged_and_dropped_only_on_request(export, report, design):
    key = export("--design", design)
    write_answers(key, "rater-01")
    write_answers(key, "rater-02", answer=lambda *_: "A" if design == "pairwise" else 90)
    kept, dropped = report(), report("--drop-flagged")
    assert kept["flagged"] == dropped["flagged"] == ["rater-02"] and kept["absent"] == ["rater-03"]
    assert (kept["results"][0]["judgements"], dropped["results"][0]["judgements"]) == (24, 12)


def test_duplicate_partial_and_foreign_files_are_named_and_count_once(export, report, storyctl):
    key = export()
    write_answers(key, "rater-01")
    write_answers(key, "rater-02", most=5)
    clean = report()["results"]
    shutil.copy("answers/rater-01.csv", "answers/z-copy.csv")
    write_answers(key, "rater-01", "answers/early.csv", lambda *_: "tie", most=2)
    write_answers(key.model_copy(update={"study": "another"}), "rater-03", "answers/foreign.csv")
    Path("answers/notes.txt").write_text("Thanks!")
    found = report()
    assert found["results"] == clean
    assert {Path(file["file"]).stem: file["status"] for file in found["files"]} == {
        "rater-01": "complete",
        "rater-02": "partial",
        "z-copy": "duplicate",
        "early": "duplicate",
        "foreign": "foreign",
        "notes": "unreadable",
    }
    printed = storyctl("study", "report", "answers").stdout
    assert all(
        name in printed for name in ("z-copy.csv", "contradicting", "foreign.csv", "15 of 42")
    )
    assert "No answer in" in storyctl("study", "report", "answers/foreign.csv").stderr


@pytest.mark.parametrize(
    "saved",
    [
        {"delimiter": ";", "encoding": "utf-8-sig", "answer": lambda *a: f"{sound_answer(*a)},0"},
        {"delimiter": "\t", "encoding": "utf-16"},
        {"quoting": csv.QUOTE_ALL, "answer": lambda *a: f" {sound_answer(*a)}.00"},
    ],
)
def test_a_spreadsheet_may_have_saved_the_answers(export, report, saved):
    key = export("--design", "sliders")
    write_answers(key, "rater-01")
    clean = report()
    write_answers(key, "rater-01", **saved)
    assert report() == clean


def test_answers_may_be_in_a_workbook(export, report):
    from openpyxl import Workbook

    path = write_answers(export("--design", "sliders"), "rater-01")
    clean, book = report()["results"], Workbook()
    for cells in csv.reader(path.read_text().splitlines()):
        book.active.append([int(cell) if cell.isdigit() else cell for cell in cells])
    book.save(path.with_suffix(".xlsx"))
    path.unlink()
    assert report()["results"] == clean


def test_a_bad_cell_is_named_by_its_line(export, report):
    key, answers = export("--design", "sliders", "--criterion", "wit"), iter([101, "x", *[40] * 99])
    write_answers(key, "rater-01", answer=lambda *_: next(answers))
    assert "from 0 to 100, on line 2, 3" in report()["files"][0]["remarks"][0]


@pytest.mark.parametrize(
    ("names", "times"),
    [(["a", "a (1)", "a (2)"], [3, 2, 1]), (["z", "y", "x"], [1, 2, 3]), ("123", [1, 1, 1])],
)
def test_of_saves_that_state_no_time_the_last_counts(export, report, names, times):
    key = export("--design", "sliders")
    for name, time, value in zip(names, times, (10, 20, 30), strict=True):
        path = write_answers(key, "rater-01", f"answers/{name}.csv", lambda *_, v=value: v)
        os.utime(path, (time, time))
    assert report()["results"][0]["scores"] == {"mean": 30}


def test_tables_come_in_every_format_and_names_stay_text(storyctl, predictions):
    from storyctl.study.design import Key

    Path(predictions[0]).rename("@sum_1.json")
    assert storyctl("study", "export", "@sum_1.json", predictions[1]).status == 0
    write_answers(Key.read(Path("study-key.json")), "rater-01", answer=lambda *_: "tie")
    shown = {
        f: storyctl("study", "report", "answers", "--format", f).stdout
        for f in ("csv", "latex", "markdown")
    }
    assert next(csv.DictReader(io.StringIO(shown["csv"])))["system"] == "'@sum_1"
    assert r"@sum\_1 against" in shown["latex"] and r"| @sum\_1 against" in shown["markdown"]


def test_a_studys_ratings_feed_the_agreement_of_metrics(export, storyctl, report):
    key = export("--design", "sliders", "--human")
    write_answers(key, "rater-01")
    write_answers(key, "rater-02")
    report("--ratings", "ratings.jsonl")
    flags = ["--references", "data", "--metric", "rouge-l", "--resamples", 50, "--json"]
    found = storyctl("study", "agreement", "ratings.jsonl", *flags).json
    assert found["stories"] == 36 and found["correlations"][0]["by_story"] > 0.3


def test_votes_without_variance_have_no_t_test(export, storyctl):
    key = export("--items", 2, "--raters", 1, "--checks", 0)
    write_answers(key, "rater-01")
    for result in storyctl("study", "report", "answers", "--json").json["results"]:
        assert result["scores"]["win"] == 100
        assert (result["t_statistic"], result["t_test_p_value"]) == (None, None)
    assert "<0.001" not in storyctl("study", "report", "answers").stdout
