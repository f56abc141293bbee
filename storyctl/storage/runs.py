"""A run's folder: all that is needed to resume training, or to write about a new photo."""

from pathlib import Path
from typing import Any, ClassVar, Literal

from pydantic import BaseModel, Field

from storyctl.errors import StoryctlError
from storyctl.options import added_option
from storyctl.processes import main_only
from storyctl.storage.encoder_record import EncoderRecord
from storyctl.storage.manifest import Manifest

RUNS_FOLDER = Path("runs")
PREDICTIONS_FILE = "preds.json"
_MANIFEST = "run.json"

Ending = Literal["steps", "epochs", "patience", "collapse"]


class DataRecord(BaseModel):
    """A run's dataset. `held_out` lists the albums that stand in for a validation split."""

    path: str
    reader: str | None = None
    train_split: str
    validation_split: str
    held_out: list[str] = Field(default_factory=list)
    paragraph_sentences: int = 1


class StageRecord(BaseModel):
    """How a stage went. `ending` is None until it is over."""

    name: str
    ending: Ending | None = None
    steps: int = 0
    measure: str | None = None
    best_step: int | None = None
    best_value: float | None = None


class RunManifest(Manifest):
    """The contents of `run.json`.

    `settings` is all that decides the weights. Runs that differ only in seed share `system`.
    `fusion` holds its `name` and its options, and `describer` the settings of that section.
    `rewards` holds what each reward chose once it ran, such as its tagger or its model.
    """

    FORMAT: ClassVar[str] = "storyctl-run"
    VERSION: ClassVar[int] = 1

    storyctl: str
    system: str
    seed: int
    decoder: str
    decoder_options: dict[str, Any]
    fusion: dict[str, Any] = Field(default_factory=dict)
    encoder: EncoderRecord
    data: DataRecord
    settings: dict[str, Any]
    search: dict[str, Any]
    limits: dict[str, int | None]
    stages: list[StageRecord]
    rewards: dict[str, dict[str, Any]] = Field(default_factory=dict)
    describer: dict[str, Any] = added_option({})
    finished: bool = False


class TrainingFolder:
    """A folder where the training loop keeps its log and checkpoints."""

    def __init__(self, path: Path) -> None:
        self.path, self.log_file = path, path / "log.jsonl"

    def checkpoint(self, stage: str, which: Literal["last", "best"]) -> Path:
        return self.path / "checkpoints" / f"{stage}-{which}.safetensors"


class Run(TrainingFolder):
    """A run's folder, with its manifest."""

    def __init__(self, path: Path, manifest: RunManifest) -> None:
        super().__init__(path)
        self.manifest = manifest
        self.tokenizer_folder = path / "tokenizer"
        self.rewards_folder = path / "rewards"
        self.curves_file = path / "curves.png"
        self.predictions_file = path / PREDICTIONS_FILE

    @staticmethod
    def exists(path: Path) -> bool:
        return (path / _MANIFEST).is_file()

    @classmethod
    def open(cls, path: Path) -> "Run":
        """`path` may also be the name of a run in the workspace."""
        if not path.exists() and cls.exists(RUNS_FOLDER / path):
            path = RUNS_FOLDER / path
        if not cls.exists(path):
            known = ", ".join(map(str, cls.paths_in(RUNS_FOLDER)[:5]))
            raise StoryctlError(
                f"{path} is not a run: it has no {_MANIFEST}.",
                hint=f"The latest runs here are: {known}." if known else "Run `storyctl train`.",
            )
        return cls(path, RunManifest.read(path / _MANIFEST))

    @staticmethod
    def paths_in(root: Path) -> list[Path]:
        """The runs in `root`, the most recently trained first."""
        manifests = sorted(root.glob(f"*/{_MANIFEST}"), key=lambda file: -file.stat().st_mtime_ns)
        return [file.parent for file in manifests]

    @main_only
    def save_manifest(self) -> None:
        self.manifest.write(self.path / _MANIFEST)

    def best_checkpoint(self) -> Path:
        """The best weights of the latest stage that has any."""
        for stage in reversed(self.manifest.stages):
            if (file := self.checkpoint(stage.name, "best")).is_file():
                return file
        raise StoryctlError(
            f"{self.path} has no weights in its checkpoints folder.",
            hint="Repeat the `storyctl train` command that began it, or copy the whole run.",
        )
