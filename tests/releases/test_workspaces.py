"""The workspace that each release made, against the record of what that release printed.

Only the command line is used. Texts must be equal, and numbers equal to within what a different
processor may change.
"""

import json
import shutil
from pathlib import Path

import pytest

FROZEN = Path(__file__).parents[1] / "frozen"
RECORDS = {
    file.parent.name: json.loads(file.read_text())
    for file in sorted(FROZEN.glob("release-*/record.json"))
}
SCORE = "score {} --protocol vist-sequence --metric bleu,rouge-l,cider,meteor"


def cases(part, *, but=()):
    """Run a test for each entry in this part of each release's record."""
    found = [
        pytest.param(release, case | {"name": name}, id=f"{release}-{name}")
        for release, record in RECORDS.items()
        for name, case in record[part].items()
        if name not in but
    ]
    return pytest.mark.parametrize(("release", "case"), found)


@pytest.fixture(autouse=True)
def workspace(release, tmp_path, own_cache, monkeypatch):
    monkeypatch.setenv("STORYCTL_DEVICE", "cpu")
    monkeypatch.delenv("OPENAI_API_KEY", raising=False)
    for name in ("data", "rewards"):
        shutil.copytree(FROZEN / "v1" / name, tmp_path / name)
    for name in ("inputs", release):
        shutil.copytree(FROZEN / name, tmp_path, dirs_exist_ok=True)
    # As if the release had made it in this very folder.
    for file in tmp_path.rglob("*.json"):
        if "/frozen/workspace" in (text := file.read_text("utf-8")):
            file.write_text(text.replace("/frozen/workspace", tmp_path.as_posix()), "utf-8")


@pytest.fixture
def printed(storyctl):
    return lambda line: storyctl(*line.split(), "--json").json


def read(*parts):
    return json.loads(Path(*parts).read_text("utf-8"))


def texts(predictions, part="stories"):
    return {story["id"]: story["sentences"] for story in predictions[part]}


def names_in(folder):
    return {path.name for path in Path(folder).iterdir()}


@pytest.mark.parametrize("release", RECORDS)
def test_extract_finds_its_store_and_encodes_nothing(printed, release):
    for command in RECORDS[release]["extractions"]:
        found = printed(command)
        assert (found["store"], found["encoded"]) == (RECORDS[release]["store"], 0)


@cases("finished", but=["ignored-option"])
def test_a_finished_run_is_found_by_the_command_that_made_it(printed, case):
    runs, system = names_in("runs"), read(case["run"], "run.json")["system"]
    stored = texts(read(case["run"], "preds.json"))
    found = printed(case["command"])
    assert (found["run"], found["was_finished"]) == (case["run"], True)
    assert names_in("runs") == runs and read(case["run"], "run.json")["system"] == system
    assert texts(read(case["run"], "preds.json")) == stored


@cases("finished")
def test_a_finished_run_gives_its_stories_and_scores_on_its_own_split(printed, case):
    stored = read(case["run"], "preds.json")
    assert printed(SCORE.format(case["run"]))["scores"] == pytest.approx(case["scores"])
    written = printed(f"sample --run {case['run']} --split {stored['source']['split']}")
    assert texts(written) == texts(stored)
    assert texts(written, "references") == texts(stored, "references")


@pytest.mark.parametrize("release", RECORDS)
def test_another_seed_joins_the_system_of_an_earlier_releases_run(printed, release):
    case = RECORDS[release]["finished"]["scst"]
    run = printed(f"{case['command']} --seed 1")["run"]
    assert run != case["run"]
    assert read(run, "run.json")["system"] == read(case["run"], "run.json")["system"]


@pytest.mark.parametrize("release", RECORDS)
def test_todays_defaults_are_for_new_runs_and_for_those_who_ask(storyctl, printed, release):
    case = next(iter(RECORDS[release]["finished"].values()))
    assert "keeps that release's defaults" in storyctl(*case["command"].split()).stderr
    for flags in ("--set train.defaults=tuned", "--run afresh"):
        new = read(printed(f"{case['command']} {flags}")["run"], "run.json")
        assert new["settings"]["train"]["standardise"]
        assert new["system"] != read(case["run"], "run.json")["system"]


@cases("stopped")
def test_a_run_stopped_in_rl_goes_on_as_it_did_in_its_release(storyctl, printed, case):
    outcome = storyctl(*case["command"].split(), "--json")
    assert outcome.json["run"] == case["run"] and "Resuming from step 2" in outcome.stderr
    events = map(json.loads, Path(case["run"], "log.jsonl").read_text().splitlines())
    log = [event for event in events if event.get("stage") == "rl"]
    for event, expected in zip(log, case["log"], strict=True):
        assert {key: event[key] for key in expected} == pytest.approx(expected, abs=1e-3)
    assert texts(printed(f"sample --run {case['run']} --split train")) == case["stories"]
    assert printed(SCORE.format(case["run"]))["scores"] == pytest.approx(case["scores"])


@cases("predictions")
def test_predictions_are_written_again_and_keep_their_scores(printed, case):
    assert texts(printed(case["command"])) == texts(read(case["name"]))
    if "scores" in case:
        assert printed(SCORE.format(case["name"]))["scores"] == pytest.approx(case["scores"])


@cases("journals", but=["served"])
def test_an_unfinished_sample_uses_its_journal_and_writes_the_rest(printed, case):
    # A change in the journal shows that the first story is not written again.
    journal, expected = Path(case["file"]), dict(case["stories"])
    name, (first, *others) = next(iter(expected.items()))
    journal.write_text(journal.read_text().replace(json.dumps(first), '"It was kept."', 1))
    expected[name] = ["It was kept.", *others]
    assert texts(printed(case["command"])) == expected and not journal.exists()


@cases("journals", but=["run"])
def test_answers_that_were_paid_for_are_not_asked_for_again(printed, server, monkeypatch, case):
    """The journal holds a batch of two stories, and the reply for one story of the next batch."""
    # The journal's keys hold the server's address, so the mock is reached as a proxy for it.
    monkeypatch.setenv("http_proxy", server.url.removesuffix("/v1"))
    monkeypatch.setenv("no_proxy", "")
    written, paid = texts(printed(case["command"])), list(case["stories"].items())
    assert list(written.items())[:3] == paid[:3] and len(server.bodies) == len(paid) - 3


@cases("studies")
def test_a_study_gives_the_same_report(printed, case):
    for found, expected in zip(printed(case["report"])["results"], case["results"], strict=True):
        for key in ("criterion", "system", "against", "judgements", "albums", "scores", "p_value"):
            assert found[key] == pytest.approx(expected[key])


@cases("studies")
def test_the_command_that_made_a_study_never_replaces_its_questions(storyctl, case):
    before = read(case["key"])
    outcome = storyctl(*case["export"].split())
    assert outcome.status == 0, outcome.stderr
    after = read(case["key"])
    assert (after["study"], after["questions"]) == (before["study"], before["questions"])
    for change in ("--seed 3", "--raters 7"):
        assert "whose answers need it" in storyctl(*f"{case['export']} {change}".split()).stderr


@pytest.mark.parametrize("release", ["release-0800598"])
def test_a_run_with_an_option_that_was_ignored_is_found_without_it(storyctl, printed, release):
    case = RECORDS[release]["finished"]["ignored-option"]
    assert "rl.kl_weight" in storyctl(*case["command"].split()).stderr
    found = printed(case["command"].replace("--set rl.kl_weight=0.1", ""))
    assert (found["run"], found["was_finished"]) == (case["run"], True)


@pytest.mark.parametrize("release", ["release-0800598"])
def test_a_run_keeps_the_splits_that_were_made_for_it_when_albums_go(printed, release):
    def albums(run, split):
        return {s["album"] for s in printed(f"sample --run {run} --split {split}")["references"]}

    run, [table] = RECORDS[release]["finished"]["table"]["run"], Path("table").glob("*.csv")
    before = {split: albums(run, split) for split in ("train", "val", "test")}
    child = printed(f"train --data table --from {run} --steps 1")["run"]
    assert albums(child, "test") == before["test"]
    gone, rows = min(before["test"]), table.read_text().splitlines()
    table.write_text("\n".join(row for row in rows if gone not in row.split(",")))
    assert {split: albums(run, split) for split in before} == before | {
        "test": before["test"] - {gone}
    }
    assert albums(child, "test") <= before["test"]
