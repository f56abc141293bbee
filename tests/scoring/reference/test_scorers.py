import gzip
import json
import math
import os
import shutil
import subprocess
import sys
from functools import partial

import pytest

from storyctl.errors import StoryctlError
from storyctl.scoring import java
from storyctl.scoring.reference import bleu, cider, java_ptb, meteor, rouge_l

HYPS = ["a dog runs in the café", "", "kids had a great time", "we walked home", "x y"]
REFS = [
    ["the dogs ran in a café", "a dog is running", "nothing alike"],
    ["some words"],
    ["the children had lots of fun", "it rained"],
    ["we walked home"],
    ["q r s"],
]
SEPARATORS = ["\n", "\r\n", "\r", "\t", "\u2028", "\x85", "\x0c", "|||"]


def with_separators(text):
    words = text.split(" ")
    spaces = [SEPARATORS[(len(text) + index) % len(SEPARATORS)] for index in range(len(words))]
    return (
        "".join(word + space for word, space in zip(words[:-1], spaces, strict=False)) + words[-1]
    )


ODD_HYPS = [with_separators(text) for text in HYPS]
ODD_REFS = [[with_separators(text) for text in texts] for texts in REFS]


def copy_of_pycocoevalcap(folder):
    """The real jars, with a paraphrase table that loads at once."""
    for name in (java.METEOR_JAR, java.PTB_JAR):
        (folder / name).parent.mkdir(parents=True)
        shutil.copy(java.packaged(name), folder / name)
    table = folder / java.METEOR_PARAPHRASES
    table.parent.mkdir()
    table.write_bytes(gzip.compress(b"0.5\na great time\nlots of fun\n"))
    return folder


@pytest.fixture
def awkward_installation(real_java, tmp_path, monkeypatch):
    """Read-only, with a space in its path, in a locale with a decimal comma and a dotless i."""
    folder = copy_of_pycocoevalcap(tmp_path / "my packages")
    plain = copy_of_pycocoevalcap(tmp_path / "plain")
    paths = [folder, *folder.rglob("*")]
    for path in paths:
        path.chmod(0o555)
    # Permissions do not bind root, so look for writes as well.
    stamps = [path.stat().st_mtime_ns for path in paths]
    monkeypatch.setattr(java, "package_folder", lambda: folder)
    monkeypatch.setenv(
        "_JAVA_OPTIONS", "-Duser.language=tr -Duser.country=TR -Dfile.encoding=ASCII"
    )
    yield plain
    assert [path.stat().st_mtime_ns for path in paths] == stamps
    for path in paths:
        path.chmod(0o755)


def test_meteor_equals_pycocoevalcaps_in_awkward_conditions(awkward_installation, monkeypatch):
    from pycocoevalcap.meteor import meteor as wrapper

    ours = meteor(ODD_HYPS, ODD_REFS, hter=False, timeout=120)
    monkeypatch.setenv("_JAVA_OPTIONS", "-Duser.language=en -Dfile.encoding=UTF-8")
    monkeypatch.setattr(wrapper, "__file__", str(awkward_installation / "meteor" / "meteor.py"))
    corpus, per_item = wrapper.Meteor().compute_score(
        dict(enumerate(REFS)), {index: [text] for index, text in enumerate(HYPS)}
    )
    assert ours.corpus == pytest.approx(corpus, abs=1e-12)
    assert ours.per_item == pytest.approx(per_item, abs=1e-12)


def test_meteor_takes_vists_settings(awkward_installation):
    # Two of three content words match, in one chunk.
    scores = meteor(["Dogs chase cats"], [["zyx chase cats"]], hter=True, timeout=120)
    assert scores.corpus == pytest.approx(2 / 3 * (1 - 0.35 * 0.5**1.5))


def test_ptb_keeps_each_text_on_its_line_in_awkward_conditions(awkward_installation):
    texts = ["", "IT\nIS\u2028A\rCAFÉ.", '<a b="x', 'y">', "Plan B.", "The end\ud800", "...", ""]
    expected = ["", "it is a café", "< a b = x", "y >", "plan b.", "the end", "", ""]
    assert java_ptb(texts, timeout=120) == expected


def test_bleu_and_rouge_follow_their_formulas(capfd):
    hyps, refs = ["a b c d", "a b"], [["a b c d"], ["a x y z"]]
    unigrams, *_, four_grams = bleu(hyps, refs)
    assert unigrams.corpus == pytest.approx(5 / 6 * math.exp(1 - 8 / 6))
    assert four_grams.per_item == pytest.approx([1, 0], abs=1e-6)
    assert rouge_l(hyps, refs).per_item == pytest.approx([1, 2.44 / 8 / (1 / 4 + 1.44 / 2)])
    assert cider(hyps, refs).per_item == pytest.approx([10, 0])
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize("scorer", [bleu, rouge_l, cider])
def test_separators_score_as_spaces(scorer):
    assert scorer(ODD_HYPS, ODD_REFS) == scorer(HYPS, REFS)


def test_rouge_counts_leading_spaces_as_pycocoevalcap_does():
    assert rouge_l(["  a b"], [["a b"]]).corpus == pytest.approx(2.44 * 0.5 / (1 + 1.44 * 0.5))


@pytest.mark.parametrize("scorer", [bleu, rouge_l, cider, partial(meteor, hter=True, timeout=1)])
@pytest.mark.parametrize(
    ("hyps", "refs", "message"),
    [
        ([], [], "nothing to score"),
        (["a", "b"], [["a"]], "2 predictions but 1 reference list"),
        (["a", "b"], [["a"], []], "position 1"),
        (["a", "b"], ["a", ["b"]], "position 0"),
    ],
)
def test_mismatched_input_is_refused(scorer, hyps, refs, message):
    with pytest.raises(StoryctlError, match=message):
        scorer(hyps, refs)


@pytest.mark.parametrize(("hyps", "refs"), [(["a"], [["a"]]), (["a", "b"], [[""], [" "]])])
def test_undefined_cider_is_never_a_bare_zero(hyps, refs):
    with pytest.raises(StoryctlError, match="undefined"):
        cider(hyps, refs)


def test_a_missing_jar_says_how_to_restore_it(tmp_path, monkeypatch):
    monkeypatch.setattr(java, "package_folder", lambda: tmp_path)
    with pytest.raises(StoryctlError, match=r"lacks .*meteor-1\.5\.jar.*pip install"):
        meteor(HYPS, REFS, hter=True, timeout=1)


def test_importing_loads_nothing_heavy():
    script = "import sys, storyctl.scoring.reference; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert not {"torch", "numpy", "pycocoevalcap"} & set(modules)


@pytest.mark.skipif(not os.environ.get("STORYCTL_FULL_PARITY"), reason="set STORYCTL_FULL_PARITY=1")
def test_arels_published_scores_are_reproduced(real_java, real_data):
    def load(name):
        return json.loads((real_data / "vist-text" / name).read_bytes())

    predictions, references = load("predictions/arel.json"), load("test_reference.json")
    hyps = [story for (story,) in predictions.values()]
    refs = [references[album] for album in predictions]
    scores = {f"Bleu_{n}": result.corpus for n, result in enumerate(bleu(hyps, refs), 1)} | {
        "ROUGE_L": rouge_l(hyps, refs).corpus,
        "CIDEr": cider(hyps, refs).corpus,
        "METEOR": meteor(hyps, refs, hter=True, timeout=600).corpus,
    }
    assert scores == pytest.approx(load("predictions/arel.published-scores.json"), abs=1e-9)
