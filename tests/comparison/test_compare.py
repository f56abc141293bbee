"""`compare`: its rows, its statistics and its refusals."""

from dataclasses import replace
from pathlib import Path
from statistics import fmean, stdev

import numpy as np
import pytest
from scipy import stats
from statsmodels.stats.multitest import multipletests

from storyctl.api import StoryctlError, compare, score
from storyctl.scoring.ngrams import NgramTable, bleu_scores, bleu_totals_if_fixed
from storyctl.storage.predictions import Predictions, StoredStory
from storyctl.storage.runs import Run, RunManifest

TESTS = ["randomisation", "bootstrap"]


@pytest.fixture(scope="module")
def many(make_albums):
    return make_albums(60)


@pytest.fixture
def compared(many):
    def run(systems, **settings):
        usual = {"references": many.humans, "metrics": ["rouge-l", "bleu-4"], "resamples": 1000}
        return compare(systems, **usual | settings).systems

    return run


def column(system, name="rouge-l"):
    return np.array([scores[name] for scores in system.per_item.values()])


def test_json_lists_the_baseline_first_with_the_scores_of_score(storyctl, write, many):
    files = write("weak.json", many.system(1)), write("strong.json", many.system(2, skill=0.8))
    flags = "--references", write("r.json", many.references), "--json"
    result = storyctl("compare", *files, *flags).json
    assert [system["name"] for system in result["systems"]] == ["weak", "strong"]
    for system, file in zip(result["systems"], files, strict=True):
        alone = storyctl("score", file, *flags).json
        assert (system["scores"], result["signature"]) == (alone["scores"], alone["signature"])
        for name, (low, high) in system["intervals"].items():
            assert low < system["scores"][name] < high
    weak, strong = result["systems"]
    assert weak["p_values"] == dict.fromkeys(weak["scores"])
    assert strong["p_values"] == dict.fromkeys(weak["scores"], 1 / 10_001)


@pytest.mark.parametrize("test", TESTS)
def test_a_system_never_differs_from_itself(compared, many, test):
    _, again = compared([many.predictions] * 2, test=test)
    assert again.p_values == {"rouge-l": 1, "bleu-4": 1}


@pytest.mark.parametrize("confidence", [0.8, 0.95])
def test_intervals_agree_with_scipys(compared, many, confidence):
    first, _ = compared([many.system(1), many.system(2)], resamples=20_000, confidence=confidence)
    expected = stats.bootstrap(
        [column(first)], np.mean, confidence_level=confidence, method="percentile", rng=0
    )
    assert first.intervals["rouge-l"] == pytest.approx(expected.confidence_interval, abs=0.1)


@pytest.mark.parametrize("test", TESTS)
def test_p_values_agree_with_scipys_paired_test(compared, many, test):
    systems = [many.system(1), many.system(2, skill=0.53)]
    first, second = compared(systems, test=test, resamples=20_000)
    expected = stats.ttest_rel(column(first), column(second)).pvalue
    assert 0.01 < expected < 0.9
    assert second.p_values["rouge-l"] == pytest.approx(expected, abs=0.02)


def test_items_of_one_album_are_resampled_together(compared, many):
    firsts = many.humans[::3]
    twins = [replace(s, id=f"{s.id}b", photos=s.photos[::-1]) for s in firsts]

    def interval(humans):
        systems = [{s.id: many.system(seed)[s.album] for s in humans} for seed in (1, 2)]
        return compared(systems, references=humans, protocol="vist-sequence")[0].intervals

    assert interval(firsts + twins)["rouge-l"] == pytest.approx(interval(firsts)["rouge-l"])


def test_holms_correction_agrees_with_statsmodels(compared, many):
    systems = [many.system(seed, skill=0.48 + seed / 50) for seed in range(5)]

    def p_values(correction):
        _, *others = compared(systems, correction=correction)
        return np.array([list(system.p_values.values()) for system in others])

    def holm(values):
        return multipletests(values, method="holm")[1]

    raw = p_values("none")
    assert p_values("holm") == pytest.approx(np.apply_along_axis(holm, 0, raw))
    assert p_values("holm-all").ravel() == pytest.approx(holm(raw.ravel()))
    assert (p_values("holm") > raw).any()


def test_the_seed_decides_the_figures_and_controls_move_none(compared, many):
    systems = [many.system(1), many.system(2)]
    usual = compared(systems)
    with_controls = compared(systems, controls=["all"])
    assert compared(systems) == usual
    assert with_controls[1].p_values == usual[1].p_values
    assert with_controls[1].intervals["bleu-4"] == pytest.approx(usual[1].intervals["bleu-4"])
    assert compared(systems, seed=1)[1].intervals != usual[1].intervals


def test_files_under_one_name_give_a_mean_and_a_spread(storyctl, write, many):
    seeds = [many.system(seed, skill=0.7) for seed in range(3)]
    named = [f"ours={write(f'{n}.json', texts)}" for n, texts in enumerate(seeds)]
    flags = "--references", write("r.json", many.references), "--metric", "cider", "--json"
    result = storyctl("compare", write("base.json", many.predictions), *named, *flags).json
    base, ours = result["systems"]
    alone = [score(s, references=many.humans, metrics=["cider"]).scores["cider"] for s in seeds]
    assert (ours["name"], ours["seeds"], base["spread"]) == ("ours", 3, {"cider": None})
    assert ours["scores"]["cider"] == pytest.approx(fmean(alone))
    assert ours["spread"]["cider"] == pytest.approx(stdev(alone))
    assert ours["p_values"]["cider"] < 0.01


def save(path, texts, humans, protocol=None):
    stories = [StoredStory(id=name, sentences=[text]) for name, text in texts.items()]
    references = list(map(StoredStory.of, humans))
    Predictions(stories=stories, references=references, protocol=protocol).write(path)
    return path


def test_runs_that_differ_only_in_seed_are_one_system(storyctl, write, many, monkeypatch):
    def opened(path):
        system, _, seed = path.name.partition("-seed")
        known = {"system": system, "seed": int(seed), "stages": [], "finished": True}
        return Run(path, RunManifest.model_construct(**known))

    monkeypatch.setattr(Run, "open", opened)
    names = ["mle-seed1", "reco-seed1", "mle-seed2", "reco-seed2", "reco-seed3"]
    for number, name in enumerate(names):
        save(
            write(f"{name}/run.json", {}).with_name("preds.json"), many.system(number), many.humans
        )
    systems = storyctl("compare", *names, "--metric", "bleu", "--json").json["systems"]
    assert [(system["name"], system["seeds"]) for system in systems] == [("mle", 2), ("reco", 3)]


def test_the_fixed_control_tells_one_story_everywhere(compared, many):
    story = "we had a great time ."
    _, fixed = compared([many.predictions], fixed_story=story)
    everywhere = dict.fromkeys(many.predictions, story)
    assert fixed.scores == compared([everywhere, everywhere])[0].scores


def test_the_default_fixed_story_is_the_baselines_best_on_bleu(compared, albums):
    texts = albums.predictions | {"2": "the the the the the dog . . . . .", "3": ""}
    settings = {"references": albums.humans, "metrics": ["bleu"]}
    each = [score(dict.fromkeys(texts, text), **settings).scores for text in texts.values()]
    table = NgramTable(list(texts.values()), list(albums.references.values()))
    at_once = 100 * bleu_scores(bleu_totals_if_fixed(table))
    assert at_once == pytest.approx(np.array([list(scores.values()) for scores in each]))
    _, fixed = compared([texts], controls=["fixed"], **settings)
    assert fixed.scores == max(each, key=lambda scores: scores["bleu-4"])


def test_the_shuffled_control_keeps_every_story_and_leaves_none_at_home(compared, many):
    perfect = many.system(0, skill=1)
    system, shuffled = compared([perfect], controls=["shuffled"], metrics=["rouge-l", "length"])
    assert sorted(column(shuffled, "length")) == sorted(column(system, "length"))
    assert column(system).min() == pytest.approx(100)
    assert column(shuffled).max() < 70


def test_the_human_control_is_not_among_its_own_references(compared, many):
    _, human = compared([many.predictions], controls=["human"])
    assert (human.control, human.items) == ("human", 60)
    assert 0 < column(human).max() < 70
    assert human.intervals["rouge-l"] is not None
    assert human.p_values["rouge-l"] is None
    with pytest.raises(StoryctlError, match="just one reference"):
        compared([many.predictions], controls=["human"], references=many.humans[::3])


def test_scores_that_cannot_be_resampled_get_no_interval(compared, many):
    _, second = compared([many.system(1), many.system(2)], metrics=["distinct-2"])
    assert second.scores["distinct-2"] > 0
    assert second.intervals == second.p_values == {"distinct-2": None}


def test_a_subset_is_what_every_file_has(compared, many):
    systems = [dict(list(many.predictions.items())[part]) for part in (slice(50), slice(5, None))]
    with pytest.raises(StoryctlError, match="10 albums missing a prediction"):
        compared(systems)
    assert [system.items for system in compared(systems, subset=True)] == [45, 45]


def test_different_protocols_are_refused_by_name(storyctl, albums, tmp_path, refusal):
    files = [
        save(tmp_path / f"{name}.json", albums.predictions, albums.humans, name)
        for name in ("vist-album", "coco")
    ]
    message = refusal(storyctl("compare", *files))
    assert "vist-album.json is vist-album, but" in message
    assert "coco.json is coco" in message
    assert storyctl("compare", *files, "--protocol", "vist-album").status == 0


def test_saved_results_are_refused_with_their_differences(storyctl, scored, write, albums, refusal):
    files = [
        write(f"{name}.json", scored(albums.predictions, "--protocol", name).stdout)
        for name in ("vist-album", "coco")
    ]
    message = refusal(storyctl("compare", *files))
    assert "protocol vist-album against coco" in message
    assert "meteor hter against default-norm" in message


def test_different_references_are_refused(storyctl, albums, tmp_path, refusal):
    first = save(tmp_path / "a.json", albums.predictions, albums.humans)
    second = save(tmp_path / "b.json", albums.predictions, albums.humans[1:])
    assert "The references differ" in refusal(storyctl("compare", first, second))


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ((), "nothing to compare with"),
        (("--control", "random"), "fixed, shuffled, human, references, all"),
        (("--test", "t"), "randomisation, bootstrap"),
        (("--correction", "fdr"), "holm, holm-all, none"),
        (("--resamples", 10**9), "100 to 200,000"),
        (("--confidence", 95), "as in 0.95"),
        (("--seed", -1), "--seed cannot be -1"),
    ],
)
def test_bad_flags_name_what_is_allowed(storyctl, write, albums, refusal, flags, message):
    assert message in refusal(storyctl("compare", write("p.json", albums.predictions), *flags))


@pytest.mark.parametrize("again", ["a.json", "./a.json", "copy.json"])
def test_one_file_as_two_seeds_warns(storyctl, write, albums, again):
    for name in ("a.json", "copy.json"):
        write(name, albums.predictions)
    write("b.json", albums.system(1))
    flags = "--references", write("r.json", albums.references), "--metric", "length"
    repeated = storyctl("compare", "x=a.json", "x=b.json", f"x={again}", *flags)
    assert "Seeds 1 and 3 of x hold the same stories" in repeated.stderr
    assert "same stories" not in storyctl("compare", "x=a.json", "x=b.json", *flags).stderr


@pytest.mark.parametrize("output", ["a.json", "r.json", "q.html", "link.html", "a.json/page.html"])
def test_no_page_replaces_an_input(storyctl, write, albums, refusal, monkeypatch, output):
    monkeypatch.delattr("storyctl.comparison.compare.Scorer")
    inputs = {"a.json": albums.predictions, "r.json": albums.references, "q.html": "name,B4\nx,9"}
    saved = {path: path.read_bytes() for path in map(write, inputs, inputs.values())}
    Path("link.html").symlink_to("r.json")
    flags = "--references", "r.json", "--quoted", "q.html", "--html", output
    assert output in refusal(storyctl("compare", "a.json", *flags))
    assert {path: path.read_bytes() for path in saved} == saved


def test_several_references_and_cleaning_work_as_in_score(storyctl, write, albums):
    flags = ["--metric", "rouge-l"]
    for number in range(3):
        texts = {name: texts[number] for name, texts in albums.references.items()}
        flags += ["--references", write(f"r{number}.json", texts)]
    marked = {name: f"# A title\n\n{text}</s>" for name, text in albums.predictions.items()}
    files = write("plain.json", albums.predictions), write("marked.json", marked)
    [finding] = storyctl("compare", *files, *flags, "--no-clean", "--json").json["checks"]
    assert (finding["kind"], finding["count"]) == ("markup", 6)
    assert "marked.json: 6 cleaned of markup" in storyctl("compare", *files, *flags).stdout
    plain, cleaned = storyctl("compare", *files, *flags, "--json").json["systems"]
    whole = score(albums.predictions, references=albums.references, metrics=["rouge-l"])
    assert plain["scores"] == cleaned["scores"] == whole.scores


HALVES = """
from storyctl.api import Metric, PluginSpec, UndefinedScoreError, hookimpl, tally

class Halves(Metric):
    higher_is_better = True

    def statistics(self, corpus):
        if set(corpus.predictions) == {"nothing"}:
            raise UndefinedScoreError("There is nothing to halve.")
        tally("cut", 2, "story", "got cut")
        return [len(set(text.split())) for text in corpus.predictions]

    def aggregate(self, totals, count):
        return {"halves-one": totals[..., 0] / count / 2, "halves-two": totals[..., 0] / count}

@hookimpl
def storyctl_metrics():
    return [PluginSpec("halves", "", f"{__name__}:Halves")]
"""


def test_a_score_that_one_row_lacks_stays_whole_for_the_others(storyctl, write, albums):
    plugin = "--plugin", write("halves.py", HALVES)
    a, b = write("a.json", albums.predictions), write("b.json", albums.system(1, skill=0.9))
    none = write("none.json", dict.fromkeys(albums.predictions, "nothing"))
    flags = "--references", write("r.json", albums.references), "--metric", "halves,length"

    def rows(*files):
        return storyctl(*plugin, "compare", *files, *flags, "--json").json["systems"]

    alone = rows(a, b)
    assert rows(a, b, none)[1]["uncorrected_p_values"] == alone[1]["uncorrected_p_values"]
    lacking, _, second = rows(none, a, b, "--html", "page.html")
    assert lacking["scores"] == {"halves-one": None, "halves-two": None, "length": 1}
    assert second["intervals"] == alone[1]["intervals"] and second["p_values"]["halves-one"] is None
    assert "halves-two ↑" in storyctl(*plugin, "compare", none, a, *flags).stdout


def test_what_a_metric_cut_is_counted_for_each_seed_and_control(storyctl, write, albums):
    for seed in (1, 2):
        write(f"{seed}.json", albums.system(seed))
    plugin = "--plugin", write("halves.py", HALVES)
    flags = "--references", write("r.json", albums.references), "--metric", "halves", "--json"
    outcome = storyctl(*plugin, "compare", "a=1.json", "a=2.json", "--control", "fixed", *flags)
    counts = [(finding["file"], finding["count"]) for finding in outcome.json["checks"]]
    assert counts == [("1.json", 2), ("2.json", 2), ("fixed story", 2)]


def test_a_control_never_takes_a_systems_name(compared, many):
    rows = compared({"references": many.predictions}, controls=["references"], differences=1)
    assert [row.name for row in rows] == ["references", "references (control)"]
