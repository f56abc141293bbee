"""Finds the jars and tables that come with pycocoevalcap. Nothing is ever written there."""

from importlib.util import find_spec
from pathlib import Path

from storyctl.errors import StoryctlError

METEOR_JAR = "meteor/meteor-1.5.jar"
METEOR_PARAPHRASES = "meteor/data/paraphrase-en.gz"
PTB_JAR = "tokenizer/stanford-corenlp-3.4.1.jar"
SPICE_JAR = "spice/spice-1.0.jar"

REINSTALL_HINT = "Run `pip install --force-reinstall --no-deps pycocoevalcap`."


def package_folder() -> Path:
    spec = find_spec("pycocoevalcap")
    if spec is None or not spec.submodule_search_locations:
        raise StoryctlError("pycocoevalcap is not installed.", hint=REINSTALL_HINT)
    return Path(next(iter(spec.submodule_search_locations))).absolute()


def packaged(name: str) -> Path:
    path = package_folder() / name
    if not path.is_file():
        raise StoryctlError(f"pycocoevalcap lacks {path}.", hint=REINSTALL_HINT)
    return path
