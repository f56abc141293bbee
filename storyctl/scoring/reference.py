"""The reference engine: pycocoevalcap's own code and jars, which judge our fast metrics.

Scorers take tokenised text and answer on pycocoevalcap's scale, not times 100. Importing this
module loads neither pycocoevalcap nor Java.
"""

import json
import os
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean

from storyctl.errors import StoryctlError, counted, name_some
from storyctl.scoring.java import (
    METEOR_JAR,
    METEOR_PARAPHRASES,
    PTB_JAR,
    SPICE_JAR,
    JavaJob,
    java_job,
    package_folder,
    packaged,
)
from storyctl.text.ptb import PUNCTUATION

# Whatever Python or Java takes for the end of a line, a field or a text.
_SEPARATOR = re.compile(r"\r\n|[\t-\r\x1c-\x1f\x85\u2028\u2029]|\|\|\|")

_TextsById = dict[int, list[str]]

_SCORE = r"\s+(\d\.\d+(?:E-\d+)?)\s*$"
_ITEM_SCORE = re.compile(rf"^Segment \d+ score:{_SCORE}", re.MULTILINE)
_CORPUS_SCORE = re.compile(rf"^Final score:{_SCORE}", re.MULTILINE)

# The jar looks across line ends, so a text's tokens would depend on the next text, and a tag
# with an open quote would swallow lines. This line, with both quotes in it, stops either.
_DIVIDER = "x'x\"x"

CORENLP_JARS = ("stanford-corenlp-3.6.0.jar", "stanford-corenlp-3.6.0-models.jar")
CORENLP_HINT = (
    "Download and unzip https://nlp.stanford.edu/software/stanford-corenlp-full-2015-12-09.zip, "
    "then pass that folder with --corenlp."
)

# SPICE indents its output file with the JavaScript engine that Java 15 removed. From then on,
# this launcher runs the same scorer and writes the same JSON without the indents.
_FIRST_JAVA_WITHOUT_JAVASCRIPT = 15
_LAUNCHER = """
import edu.anu.spice.SpiceArguments;
import edu.anu.spice.SpiceScorer;
import java.nio.file.Files;
import java.nio.file.Path;

public class SpiceLauncher {
    public static void main(String[] words) throws Exception {
        var newArguments = SpiceArguments.class.getDeclaredConstructor(String[].class);
        var newScorer = SpiceScorer.class.getDeclaredConstructor();
        newArguments.setAccessible(true);
        newScorer.setAccessible(true);
        var arguments = newArguments.newInstance((Object) words);
        var output = Path.of(arguments.outputPath);
        arguments.outputPath = null;
        var scorer = newScorer.newInstance();
        try {
            scorer.scoreBatch(arguments);
            Files.writeString(output, scorer.stats.toJSONString());
        } catch (Throwable error) {
            error.printStackTrace();
            System.exit(1);
        }
        System.exit(0);
    }
}
"""


@dataclass(frozen=True)
class ReferenceScores:
    """One metric's score from pycocoevalcap, for the corpus and for each item."""

    corpus: float
    per_item: list[float]


@dataclass(frozen=True)
class _Texts:
    """One hypothesis and its references, as text."""

    hypothesis: str
    references: list[str]


def paired(hyps: Sequence[str], refs: Sequence[Sequence[str]]) -> list[_Texts]:
    """Pair the texts and turn separators into spaces. Spaces stay, since ROUGE-L counts them."""
    if len(hyps) != len(refs):
        raise StoryctlError(
            f"Got {counted(len(hyps), 'prediction')} but {counted(len(refs), 'reference list')}.",
            hint="Give one list of references for each prediction.",
        )
    if not hyps:
        raise StoryctlError("There is nothing to score.", hint="Give at least one prediction.")
    if bare := [index for index, texts in enumerate(refs) if isinstance(texts, str) or not texts]:
        raise StoryctlError(
            f"There is no list of references at position {name_some(bare)}.",
            hint="Give each prediction a list of one or more texts.",
        )
    return [
        _Texts(_SEPARATOR.sub(" ", hypothesis), [_SEPARATOR.sub(" ", text) for text in references])
        for hypothesis, references in zip(hyps, refs, strict=True)
    ]


def bleu(hyps: Sequence[str], refs: Sequence[Sequence[str]]) -> list[ReferenceScores]:
    """BLEU-1 to BLEU-4."""
    references, hypotheses = _by_id(hyps, refs)
    from pycocoevalcap.bleu.bleu import Bleu

    corpus, per_item = Bleu(4).compute_score(references, hypotheses, verbose=0)
    return [_scores(*order) for order in zip(corpus, per_item, strict=True)]


def rouge_l(hyps: Sequence[str], refs: Sequence[Sequence[str]]) -> ReferenceScores:
    references, hypotheses = _by_id(hyps, refs)
    from pycocoevalcap.rouge.rouge import Rouge

    return _scores(*Rouge().compute_score(references, hypotheses))


def cider(hyps: Sequence[str], refs: Sequence[Sequence[str]]) -> ReferenceScores:
    """CIDEr-D, with document frequencies from `refs`."""
    references, hypotheses = _by_id(hyps, refs)
    # With one item every weight is 0, and with no words at all pycocoevalcap crashes.
    if len(references) < 2 or not any(t.strip() for texts in references.values() for t in texts):
        raise StoryctlError(
            "CIDEr is undefined for a single item, or when all references are empty.",
            hint="It takes word frequencies from the references, so score a larger set.",
        )
    from pycocoevalcap.cider.cider import Cider

    return _scores(*Cider().compute_score(references, hypotheses))


def _by_id(hyps: Sequence[str], refs: Sequence[Sequence[str]]) -> tuple[_TextsById, _TextsById]:
    package_folder()  # Explains a missing package before an import trips over it.
    items = paired(hyps, refs)
    return (
        {index: item.references for index, item in enumerate(items)},
        {index: [item.hypothesis] for index, item in enumerate(items)},
    )


def _scores(corpus: float, per_item: Iterable[float]) -> ReferenceScores:
    return ReferenceScores(float(corpus), [float(score) for score in per_item])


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


def java_ptb(texts: Sequence[str], *, timeout: float) -> list[str]:
    """Each text's tokens, lower-cased, without punctuation, and joined by spaces."""
    if not texts:
        return []
    jar = packaged(PTB_JAR)
    with java_job("The PTB tokeniser", timeout=timeout) as job:
        source = job.write_lines("texts", (f"{' '.join(t.split())}\n{_DIVIDER}" for t in texts))
        options = ["-preserveLines", "-lowerCase", "-encoding", "utf-8"]
        output = job.run("-cp", jar, "edu.stanford.nlp.process.PTBTokenizer", *options, source)
        # Counting from the end skips any warning that the virtual machine printed first.
        lines = output.rstrip().split("\n")[-2 * len(texts) :]
        if len(lines) != 2 * len(texts) or len({line.strip() for line in lines[1::2]}) != 1:
            raise job.failure("did not give one line for each text")
    return [
        " ".join(token for token in line.rstrip().split(" ") if token not in PUNCTUATION)
        for line in lines[::2]
    ]


def spice(
    hyps: Sequence[str], refs: Sequence[Sequence[str]], *, corenlp: Path | None, timeout: float
) -> ReferenceScores:
    """The F-score over all tuples. `corenlp` is as in `corenlp_jars`."""
    records = [
        {"image_id": index, "test": item.hypothesis, "refs": item.references}
        for index, item in enumerate(paired(hyps, refs))
    ]
    # The SPICE jar's manifest names its other libraries.
    class_path = os.pathsep.join(map(str, [*corenlp_jars(corenlp), packaged(SPICE_JAR)]))
    with java_job("SPICE", timeout=timeout) as job:
        output = job.folder / "scores.json"
        # pycocoevalcap's `-cache` is left out: it rejects long texts and fails on Java 17.
        job.run(
            *("-Xmx8G", "-cp", class_path, spice_entry_point(job)),
            job.write_lines("items.json", [json.dumps(records)]),
            *("-out", output.name, "-silent"),
        )
        try:
            results = json.loads(output.read_bytes())
            by_id = {result["image_id"]: float(result["scores"]["All"]["f"]) for result in results}
            per_item = [by_id[index] for index in range(len(records))]
        except (OSError, ValueError, LookupError, TypeError) as error:
            raise job.failure("did not give a score for each item") from error
    return ReferenceScores(fmean(per_item), per_item)


def corenlp_jars(folder: Path | None) -> list[Path]:
    """The jars in `folder`, or by default where pycocoevalcap's own downloader leaves them."""
    folder = (folder or packaged(SPICE_JAR).with_name("lib")).expanduser().absolute()
    if missing := [name for name in CORENLP_JARS if not (folder / name).is_file()]:
        raise StoryctlError(
            f"SPICE needs CoreNLP 3.6.0, and there is no {' or '.join(missing)} in {folder}.",
            hint=CORENLP_HINT,
        )
    return [folder / name for name in CORENLP_JARS]


def spice_entry_point(job: JavaJob) -> str:
    """The class or source file that starts SPICE under the job's Java."""
    version = job.major_version()
    if version is None or version < _FIRST_JAVA_WITHOUT_JAVASCRIPT:
        return "edu.anu.spice.SpiceScorer"
    if "jdk.compiler" not in job.run("--list-modules"):
        raise StoryctlError(
            f"On Java {version}, SPICE needs a full JDK, and {job.java} is only a runtime.",
            hint="Install a JDK, or put any Java from 8 to 14 first on PATH.",
        )
    return job.write_lines("SpiceLauncher.java", [_LAUNCHER])
