"""What a user of `storyctl score` sees when Java lets them down."""

import json

import pytest

from storyctl.scoring.reference import CORENLP_JARS


@pytest.fixture
def score(storyctl, tmp_path):
    (tmp_path / "preds.json").write_text(json.dumps({"1": "a dog runs", "2": "a cat sits"}))
    (tmp_path / "refs.json").write_text(json.dumps({"1": ["a dog ran"], "2": ["the cat sits"]}))
    for name in CORENLP_JARS:
        (tmp_path / name).touch()
    return lambda *flags: storyctl(
        "score", "preds.json", "--references", "refs.json", "--json", *flags
    )


@pytest.fixture(params=["missing", "hangs", "dies"])
def complaint(request, fake_java, monkeypatch, tmp_path):
    """Break Java, and return what the user must be told."""
    if request.param == "missing":
        monkeypatch.setenv("PATH", str(tmp_path))
        monkeypatch.delenv("JAVA_HOME", raising=False)
        return "Java was not found"
    fake_java("echo OutOfMemoryError >&2; exit 1" if request.param == "dies" else "sleep 120")
    return "OutOfMemoryError" if request.param == "dies" else "did not finish within"


def test_the_default_metrics_do_not_care(score, complaint):
    assert score("--protocol", "coco").json["scores"]["meteor"] > 0


@pytest.mark.parametrize(
    ("failing", "flags"),
    [
        ("spice", "--corenlp . --set metric.spice.timeout=1"),
        ("meteor", "--engine reference --timeout 1"),
    ],
)
def test_other_scores_are_kept(score, complaint, failing, flags):
    common = ("--protocol", "vist-album", "--metric", "rouge-l")
    outcome = score(*common, "--metric", failing, *flags.split())
    assert outcome.status == 1
    assert complaint in " ".join(outcome.stderr.split())
    assert json.loads(outcome.stdout)["scores"] == pytest.approx(score(*common).json["scores"])
