"""Stanford's PTBTokenizer, with pycocoevalcap's jar and options."""

from collections.abc import Sequence

from storyctl.scoring.reference.installation import PTB_JAR, packaged
from storyctl.scoring.reference.java import java_job
from storyctl.text.ptb import PUNCTUATION

# The jar looks across line ends, so a text's tokens would depend on the next text, and a tag
# with an open quote would swallow lines. This line, with both quotes in it, stops either.
_DIVIDER = "x'x\"x"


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
