"""The folder of a transformers model: the user's own, or the hub's copy in the cache."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from storyctl.errors import StoryctlError
from storyctl.files.hub.failures import cannot_download
from storyctl.files.hub.fetch import hub_file, require_hub, revision_of
from storyctl.files.text import read_json
from storyctl.reporting import note

TOKENIZER_FILES = ("tokenizer.json", "vocab.txt", "vocab.json", "spiece.model", "tokenizer.model")
PROCESSOR_FILES = ("preprocessor_config.json", "processor_config.json")
WEIGHTS_FILE = "model.safetensors"
_INDEX = f"{WEIGHTS_FILE}.index.json"
_WEIGHT_SUFFIXES = (".safetensors", ".pth", ".pt", ".bin", ".ckpt", ".tar")


@dataclass(frozen=True)
class ModelSource:
    """A pretrained model's name, and the folder that holds its files.

    `revision` is the hub's commit, and None for a folder of the user's.
    """

    name: str
    folder: Path
    revision: str | None

    @property
    def identity(self) -> str:
        """The name, with enough to tell its versions apart."""
        return f"{self.name}@{self.revision[:8]}" if self.revision else self.name

    def weight_files(self) -> list[Path]:
        if not (self.folder / _INDEX).is_file():
            return [self.folder / WEIGHTS_FILE]
        shards = read_json(self.folder / _INDEX).get("weight_map", {}).values()
        return [self.folder / name for name in sorted(set(shards))]

    def fetched(self, *needs: Sequence[str], weights: bool = True, code: bool = False) -> Path:
        """The folder, once it has its weights and one file from each of `needs`.

        Only safetensors are read. The model's Python files come only with `code`.
        """
        lacks_code = code and not any(self.folder.glob("*.py"))
        if self.revision and (self._lacking(needs, weights) or lacks_code):
            self._download(weights, code)
        if lacking := self._lacking(needs, weights):
            raise StoryctlError(
                f"{self.name} is not a usable model: it has no {lacking[0]}.",
                hint="Name a hub model or a folder that transformers saved, with safetensors.",
            )
        return self.folder

    def _lacking(self, needs: Sequence[Sequence[str]], weights: bool) -> list[str]:
        absent = [file.name for file in self.weight_files() if weights and not file.is_file()]
        others = [names[0] for names in needs if not any((self.folder / n).exists() for n in names)]
        return absent + others

    def _download(self, weights: bool, code: bool) -> None:
        from huggingface_hub import snapshot_download

        require_hub(self.name, self.revision)
        note(f"Downloading {'the weights' if weights else 'the settings'} of {self.name}.")
        small = ["*.json", "*.txt", "*.model", "*.jinja", *["*.py"] * code]
        try:
            # The weights come last, so that having them means having everything.
            for patterns in [small, ["model*.safetensors"]][: 1 + weights]:
                snapshot_download(
                    self.name,
                    revision=self.revision,
                    allow_patterns=patterns,
                    ignore_patterns=["*/*"],
                )
        except Exception as error:
            raise cannot_download(self.name, self.revision, error) from error


def is_local(name: str) -> bool:
    """Whether `name` is meant as a path, even if nothing is there."""
    looks_like_path = name.startswith(("/", ".", "~")) or name.count("/") > 1
    return looks_like_path or name.endswith(_WEIGHT_SUFFIXES) or Path(name).exists()


def find_model(name: str, revision: str | None = None) -> ModelSource:
    """Find a model by its hub name or folder, downloading no more than its `config.json`."""
    if not is_local(name):
        config = hub_file(name, "config.json", revision=revision)
        return ModelSource(name, config.parent, revision_of(config))
    folder = Path(name).expanduser()
    if not (folder / "config.json").is_file():
        raise StoryctlError(
            f"{folder} is not a model's folder: it has no config.json.",
            hint="Name a hub model, or a folder from `storyctl fit` or save_pretrained.",
        )
    return ModelSource(name, folder, None)
