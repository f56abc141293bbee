"""The usual way to score VIST: pycocoevalcap's four scorers, with METEOR set to `-t hter`.

python benchmarks/scoring_pycocoevalcap.py PREDICTIONS REFERENCES
"""

import json
import subprocess
import sys
import threading
from pathlib import Path

from pycocoevalcap.bleu.bleu import Bleu
from pycocoevalcap.cider.cider import Cider
from pycocoevalcap.meteor import meteor
from pycocoevalcap.rouge.rouge import Rouge


class HterMeteor(meteor.Meteor):
    def __init__(self) -> None:
        flags = ["-", "-", "-stdio", "-l", "en", "-t", "hter"]
        self.meteor_p = subprocess.Popen(
            ["java", "-jar", "-Xmx2G", meteor.METEOR_JAR, *flags],
            cwd=Path(meteor.__file__).parent,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
        )
        self.lock = threading.Lock()


def main() -> None:
    predictions, references = (json.loads(Path(name).read_bytes()) for name in sys.argv[1:])
    texts = references, {album: [predictions[album][0].strip()] for album in references}
    # Java starts first, as in pycocoevalcap's own script, and loads while BLEU is computed.
    scorers = {"meteor": HterMeteor(), "rouge-l": Rouge(), "cider": Cider()}
    bleu, _ = Bleu(4).compute_score(*texts, verbose=0)
    scores = {f"bleu-{order}": value for order, value in enumerate(bleu, start=1)}
    scores |= {name: scorer.compute_score(*texts)[0] for name, scorer in scorers.items()}
    print(json.dumps({"scores": {name: 100 * value for name, value in scores.items()}}))


if __name__ == "__main__":
    main()
