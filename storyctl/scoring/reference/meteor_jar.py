"""METEOR 1.5 from pycocoevalcap's jar."""

import re
from collections.abc import Sequence

from storyctl.scoring.reference.installation import METEOR_JAR, METEOR_PARAPHRASES, packaged
from storyctl.scoring.reference.items import ReferenceScores, paired
from storyctl.scoring.reference.java import java_job

_SCORE = r"\s+(\d\.\d+(?:E-\d+)?)\s*$"
_ITEM_SCORE = re.compile(rf"^Segment \d+ score:{_SCORE}", re.MULTILINE)
_CORPUS_SCORE = re.compile(rf"^Final score:{_SCORE}", re.MULTILINE)


def meteor(
    hyps: Sequence[str], refs: Sequence[Sequence[str]], *, hter: bool, timeout: float
) -> ReferenceScores:
    """Score METEOR with VIST's settings (`-t hter`) or else COCO's (`-norm`).

    The jar reads files here. pycocoevalcap's dialogue over pipes gives the same scores, but has
    the jar parse its own numbers, which fails in a decimal-comma locale.
    """
    items = paired(hyps, refs)
    jar, paraphrases = packaged(METEOR_JAR), packaged(METEOR_PARAPHRASES)
    # The jar wants as many references for every item. An empty one is never the best.
    most = max(len(item.references) for item in items)
    padded = (item.references + [""] * (most - len(item.references)) for item in items)
    with java_job("METEOR", timeout=timeout) as job:
        output = job.run(
            *("-Xmx2G", "-jar", jar),
            job.write_lines("hypotheses", (item.hypothesis.strip(" ") for item in items)),
            job.write_lines("references", (text.strip(" ") for texts in padded for text in texts)),
            *("-r", str(most), "-l", "en"),
            *(["-t", "hter"] if hter else ["-norm"]),
            # Left to itself, the jar misses its table when the path holds a space.
            *("-a", paraphrases),
        )
        per_item = [float(score) for score in _ITEM_SCORE.findall(output)]
        corpus = _CORPUS_SCORE.search(output)
        if corpus is None or len(per_item) != len(items):
            raise job.failure("did not give a score for each item and one for the corpus")
    return ReferenceScores(float(corpus[1]), per_item)
