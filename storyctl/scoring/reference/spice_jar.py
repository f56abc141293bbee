"""SPICE 1.0 from pycocoevalcap's jar, with CoreNLP jars that the user supplies."""

import json
import os
from collections.abc import Sequence
from pathlib import Path
from statistics import fmean

from storyctl.errors import StoryctlError
from storyctl.scoring.reference.installation import SPICE_JAR, packaged
from storyctl.scoring.reference.items import ReferenceScores, paired
from storyctl.scoring.reference.java import JavaJob, java_job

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
