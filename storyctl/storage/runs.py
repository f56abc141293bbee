"""A run's folder: its log, and all that is needed to resume training or to write about a photo."""

import hashlib
import json
import os
from collections.abc import Callable, Mapping
from contextlib import suppress
from copy import deepcopy
from datetime import datetime
from pathlib import Path
from typing import Any, ClassVar, Literal

from pydantic import BaseModel, Field

from storyctl.config import flattened
from storyctl.errors import StoryctlError, counted
from storyctl.files.atomic import cannot_write
from storyctl.files.manifest import Manifest
from storyctl.files.text import read_json
from storyctl.processes import main_only
from storyctl.reporting import note, warn
from storyctl.storage.encoder import EncoderRecord
from storyctl.workspace import resolve, unresolve, workspace_folder

_HEADER = {"format": "storyctl-log", "version": 1}
_NOT_MEASURES = frozenset({"step", "epoch", "rate", "time"})
_TAIL_BYTES = 16384

Event = dict[str, Any]
Listener = Callable[[Event], None]


class RunLog:
    """A run's log of events, which can be added to, read and rewound.

    `listener` hears of each event once it is written.
    """

    def __init__(self, path: Path, listener: Listener | None = None) -> None:
        self._path, self._listener = path, listener

    @property
    def size(self) -> int:
        return self._path.stat().st_size if self._path.exists() else 0

    @main_only
    def rewind(self, size: int) -> None:
        """Forget what was logged after a checkpoint, since resuming logs it again.

        A line that a crash has torn goes too, or the next event would be joined to it.
        """
        if self.size:
            with self._path.open("r+b") as file:
                file.truncate(file.read(size).rfind(b"\n") + 1)

    def events(self) -> list[Event]:
        """Those that can be read: a damaged line is no reason to lose a run."""
        lines = self._path.read_bytes().splitlines() if self.size else []
        entries = [_parsed(line) for line in lines if line.strip()]
        events = list(filter(_is_event, entries))
        if damaged := len(entries) - len(events) - entries.count(_HEADER):
            warn(f"{self._path} has {counted(damaged, 'damaged line')}, which the curves lack.")
        return events

    def last_event(self) -> Event | None:
        """The latest that can be read, found without reading the whole log."""
        with suppress(OSError), self._path.open("rb") as file:
            file.seek(max(0, self.size - _TAIL_BYTES))
            return next(filter(_is_event, map(_parsed, reversed(file.readlines()))), None)
        return None

    @main_only
    def add(self, **event: Any) -> None:
        events = [event] if self.size else [_HEADER, event]
        try:
            with self._path.open("a", encoding="utf-8", newline="") as file:
                file.write("".join(f"{json.dumps(entry)}\n" for entry in events))
        except OSError as error:
            raise cannot_write(self._path, error) from error
        if self._listener:
            self._listener(event)


def measures_of(event: Event) -> dict[str, float]:
    """The numbers that an event reports about the model."""
    return {
        name: value
        for name, value in event.items()
        if name not in _NOT_MEASURES and isinstance(value, int | float)
    }


def _is_event(entry: Event) -> bool:
    return entry.keys() >= {"event", "stage", "step"}


def _parsed(line: bytes) -> Event:
    try:
        entry = json.loads(line)
    except ValueError:
        return {}
    return entry if isinstance(entry, dict) else {}


RUNS_FOLDER = Path("runs")
PREDICTIONS_FILE = "preds.json"
_MANIFEST = "run.json"

Ending = Literal["steps", "epochs", "patience", "collapse"]


class DataRecord(BaseModel):
    """A run's dataset. `held_out` lists the albums that stand in for a validation split.

    `path` is absolute. `from_run` leads there from the run's folder, if one workspace holds both.
    With `has_ranked_splits`, any splits that are made for it follow the rule of earlier releases.
    `limit` is the albums of each split that a trial read.
    """

    path: str
    from_run: str | None = None
    reader: str | None = None
    columns: dict[str, str] = Field(default_factory=dict)
    shared_albums: str = "stop"
    train_split: str
    validation_split: str
    limit: int | None = None
    held_out: list[str] = Field(default_factory=list)
    has_ranked_splits: bool = False
    paragraph_sentences: int = 1

    def seen_from(self, run: Path) -> "DataRecord":
        """This record, for a run in that folder."""
        paths = [Path(os.path.normpath(Path(path).absolute())) for path in (self.path, run)]
        if not all(path.is_relative_to(workspace_folder()) for path in paths):
            return self
        return self.model_copy(update={"from_run": Path(os.path.relpath(*paths)).as_posix()})


class StageRecord(BaseModel):
    """How a stage went. `ending` is None until it is over.

    `shuffled_gap` is how far the kept weights' validation loss rises with the wrong photos.
    """

    name: str
    ending: Ending | None = None
    steps: int = 0
    measure: str | None = None
    best_step: int | None = None
    best_value: float | None = None
    shuffled_gap: float | None = None


class Inputs(BaseModel):
    """Digests of what decides a run's weights and can change under the same settings.

    `notes` covers the stories' `about` and `tone`. `plugins` has those from `--plugin` files, each
    under its kind and name. None stands for what the run did not record.
    """

    photos: str | None = None
    notes: str | None = None
    plugins: dict[str, str] = Field(default_factory=dict)


class Invocation(BaseModel):
    """What a run was last asked for with: its `--plugin` files, and the user's dotted settings."""

    plugins: list[str] = Field(default_factory=list)
    settings: dict[str, Any]


class RunManifest(Manifest):
    """The contents of `run.json`.

    `settings` is all that decides the weights. Runs that differ only in seed share `system`.
    `fusion` holds its `name` and its options, and `describer` the settings of that section.
    `rewards` holds what each reward chose once it ran, such as its tagger or its model. An export
    has no `invocation`, nor has a run of the first release. With `has_earlier_defaults`, the run's
    system was begun by a release whose only defaults were the papers'.
    """

    FORMAT: ClassVar[str] = "storyctl-run"
    VERSION: ClassVar[int] = 2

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
    describer: dict[str, Any] = Field(default_factory=dict)
    inputs: Inputs = Field(default_factory=Inputs)
    invocation: Invocation | None = None
    has_earlier_defaults: bool = False
    wandb_id: str | None = None
    finished: bool = False

    @property
    def is_standardised(self) -> bool:
        """Whether the decoder reads its features through the run's statistics."""
        return bool(self.settings.get("train", {}).get("standardise"))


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
        self.statistics_file = path / "statistics.safetensors"
        self.seen_file = path / "seen.json"
        self.curves_file = path / "curves.png"
        self.predictions_file = path / PREDICTIONS_FILE
        self.manifest_file = path / _MANIFEST

    @staticmethod
    def exists(path: Path) -> bool:
        # Unlike `Path.is_file`, this takes another account's folder for an absent one.
        return os.path.isfile(resolve(path) / _MANIFEST)  # noqa: PTH113

    @classmethod
    def open(cls, path: Path) -> "Run":
        """`path` may also be the name of a run in the workspace."""
        in_runs, path = resolve(RUNS_FOLDER / unresolve(path)), resolve(path)
        if not path.exists() and cls.exists(in_runs):
            path = in_runs
        if not cls.exists(path):
            known = ", ".join(map(str, cls.paths_in(RUNS_FOLDER)[:5]))
            raise StoryctlError(
                f"{path} is not a run: it has no {_MANIFEST}.",
                hint=f"The latest runs here are: {known}." if known else "Run `storyctl train`.",
            )
        document = upgraded(read_json(path / _MANIFEST), path)
        manifest = RunManifest.parse(document, path / _MANIFEST)
        for options in (manifest.decoder_options, manifest.describer):
            for name, value in options.items():
                # An export names the models that it holds from its own folder.
                if str(value).startswith("./") and (path / value).exists():
                    options[name] = str((path / value).absolute())
        return cls(path, manifest)

    @staticmethod
    def paths_in(root: Path) -> list[Path]:
        """The runs in `root`, the most recently trained first."""
        found = filter(os.path.isfile, resolve(root).glob(f"*/{_MANIFEST}"))
        manifests = sorted(found, key=lambda file: -file.stat().st_mtime_ns)
        return [file.parent for file in manifests]

    @classmethod
    def all_in(cls, root: Path) -> tuple[list["Run"], dict[Path, str]]:
        """The runs in `root`, latest first, and what is wrong with each one that does not open."""
        runs, damaged = [], {}
        for path in cls.paths_in(root):
            try:
                runs.append(cls.open(path))
            except StoryctlError as error:
                damaged[path] = error.message
        for path in sorted(folder.parent for folder in resolve(root).glob("*/checkpoints")):
            if not cls.exists(path):
                damaged[path] = f"It has checkpoints, and no {_MANIFEST}."
        return runs, damaged

    @main_only
    def save_manifest(self) -> None:
        self.manifest.write(self.manifest_file)

    def dataset_path(self) -> Path | None:
        """Where the run's dataset is now. A workspace that was copied or moved uses its own."""
        data, here = self.manifest.data, self.path.absolute()
        own = [Path(os.path.normpath(here / data.from_run))] if data.from_run else []
        return next(filter(os.path.exists, [*own, resolve(data.path)]), None)

    def stage_predictions_file(self, stage: str) -> Path:
        """The validation stories of a stage that another follows."""
        return self.path / f"preds-after-{stage}.json"

    def predictions_of(self, split: str) -> Path | None:
        """The run's stories about a split, or None if those are its validation stories."""
        data, file = self.manifest.data, self.path / f"preds-{split}.json"
        if split == data.validation_split:
            return None
        if file.is_file():
            return file
        if data.held_out and split == data.train_split:
            return None
        raise StoryctlError(
            f"{self.path} has no stories about the {split} split.",
            hint=f"Write them with: storyctl sample --run {self.path} --split {split} "
            f"--output {file}",
        )

    def has_written(self, source: Mapping[str, Any]) -> bool:
        """Whether predictions with this `source` are by the run as it now is."""
        return (source.get("system"), source.get("seed")) == (
            self.manifest.system,
            self.manifest.seed,
        )

    def latest_predictions(self) -> Path:
        """The validation stories to score, with a warning if training is not over."""
        stages = [record.name for record in reversed(self.manifest.stages)]
        if self.predictions_file.is_file():
            if not self.manifest.finished:
                warn(f"{self.path} is being trained further; these stories are from before that.")
            return self.predictions_file
        for stage in [] if self.manifest.finished else stages:
            if (file := self.stage_predictions_file(stage)).is_file():
                warn(f"{self.path} has not finished; these are the stories of its {stage} stage.")
                return file
        raise StoryctlError(
            f"{self.path} has no {PREDICTIONS_FILE}.",
            hint="Repeat its `storyctl train` command, or use its best weights so far: "
            f"storyctl sample --run {self.path} --split {self.manifest.data.validation_split} "
            "--output FILE",
        )

    def parent(self) -> "Run | None":
        """The run whose weights this one started from, if it is still there with those weights."""
        manifest = self.manifest
        if not (weights := manifest.settings.get("train", {}).get("from")):
            return None
        named = manifest.invocation and manifest.invocation.settings.get("train.warm_start")
        for path in [*([Path(str(named))] if named else []), *self.paths_in(RUNS_FOLDER)]:
            with suppress(StoryctlError):
                if (run := self.open(path)).weights_digest() == weights:
                    return run
        return None

    def weights_digest(self) -> str:
        with self.best_checkpoint().open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()[:16]

    def best_checkpoint(self) -> Path:
        """The best weights of the latest stage that has any."""
        for stage in reversed(self.manifest.stages):
            if (file := self.checkpoint(stage.name, "best")).is_file():
                return file
        raise StoryctlError(
            f"{self.path} has no weights in its checkpoints folder.",
            hint="Repeat the `storyctl train` command that began it, or copy the whole run.",
        )


def upgraded(document: Any, folder: Path) -> Any:
    """Bring the `run.json` of an earlier release to today's form. `folder` is its run's.

    An option that was added since needs nothing here: a run that lacks it had its default.
    """
    try:
        if document["version"] != 1:
            return document
        new = deepcopy(document) | {"version": 2}
        settings, data = new["settings"], new["data"]
        for stage, objective in (("mle", "mle"), ("rl", "reinforce")):
            settings.get(stage, {}).setdefault("objective", objective)
        if settings.get("rl", {}).get("objective") == "reinforce":
            # REINFORCE once took GRPO's options, and ignored them.
            for option in ("passes", "ratio_clip", "kl_weight"):
                settings["rl"].pop(option, None)
                (new.get("invocation") or {}).get("settings", {}).pop(f"rl.{option}", None)
        data["has_ranked_splits"] = new["has_earlier_defaults"] = True
        new["inputs"] = new.get("inputs") or {}
        if not data.get("from_run"):
            # If this run is a copy, its original is in a workspace that holds the data.
            recorded, name = Path(data["path"]), Path(os.path.normpath(folder.absolute())).name
            originals = filter(Run.exists, (root / RUNS_FOLDER / name for root in recorded.parents))
            data["from_run"] = next((os.path.relpath(recorded, run) for run in originals), None)
    except (AttributeError, KeyError, TypeError):
        # The manifest's own checks say what is wrong with it.
        return document
    return new


def dataset_behind(source: Mapping[str, Any]) -> str | Path | None:
    """The dataset that predictions with this `source` were made from, or this workspace's copy."""
    recorded = source.get("data")
    with suppress(StoryctlError):
        if Run.exists(path := Path(str(source.get("run")))):
            run = Run.open(path)
            if run.manifest.data.path == recorded:
                return run.dataset_path()
    return recorded if isinstance(recorded, str) else None


def run_behind(source: Mapping[str, Any]) -> Run | None:
    """The run that wrote predictions with this `source`, unless it is gone or has trained since."""
    with suppress(StoryctlError):
        if (run := Run.open(Path(str(source.get("run"))))).has_written(source):
            return run
    return None


def note_whose(path: Path, source: Mapping[str, Any]) -> None:
    """Say whose stories a file holds, where its name would let them pass for another run's."""
    if "run" not in source:
        return
    about = f"the {source['split']} split" if source.get("split") else "some photos"
    whose = f"{path} holds stories about {about} by {source['run']}"
    if path.name.startswith("preds-") and Run.exists(path.parent):
        with suppress(StoryctlError):
            if not Run.open(path.parent).has_written(source):
                warn(f"{whose}, from before it was trained further. Write them again.")
    if path.absolute() != workspace_folder() / PREDICTIONS_FILE:
        return
    run, latest = run_behind(source), Run.paths_in(RUNS_FOLDER)[:1]
    advice = f" The latest run is {latest[0]}: name that folder to score it." if latest else ""
    if run is None:
        warn(f"{whose}, which has since been removed or trained again.{advice}")
    elif latest and (latest[0] / _MANIFEST).stat().st_mtime > run.manifest_file.stat().st_mtime:
        warn(f"{whose}.{advice}")
    else:
        note(f"{whose}.")


def predictions_in(path: Path, split: str | None = None) -> Path:
    """The predictions file that a path stands for: itself, or a run's stories about `split`.

    Without a split, those are the run's latest validation stories.
    """
    if not path.is_dir():
        return path
    if Run.exists(path):
        if split and (file := Run.open(path).predictions_of(split)):
            return file
        try:
            return Run.open(path).latest_predictions()
        except StoryctlError:
            # Stories need no manifest, so a damaged one does not keep them from being scored.
            if not (path / PREDICTIONS_FILE).is_file():
                raise
    if not (path / PREDICTIONS_FILE).is_file():
        raise StoryctlError(
            f"{path} is a folder with no {PREDICTIONS_FILE} in it.",
            hint="Name a predictions file, or a run.",
        )
    return path / PREDICTIONS_FILE


def summary_of(run: Run) -> dict[str, Any]:
    """`best_value` is that of `measure` on validation, in the latest stage that is over.

    `reached` is the stage and step that an unfinished run has last logged.
    """
    manifest = run.manifest
    latest = next((stage for stage in reversed(manifest.stages) if stage.ending), None)
    written = max(
        file.stat().st_mtime for file in (run.manifest_file, run.log_file) if file.exists()
    )
    event = None if manifest.finished else RunLog(run.log_file).last_event()
    return {
        "path": str(run.path),
        "finished": manifest.finished,
        "reached": event and {"stage": event["stage"], "step": event["step"]},
        "modified": datetime.fromtimestamp(written).astimezone().isoformat(timespec="seconds"),
        "system": manifest.system,
        "seed": manifest.seed,
        "decoder": manifest.decoder,
        "rewards": list(manifest.settings.get("reward", {})),
        "measure": latest and latest.measure,
        "best_value": latest and latest.best_value,
        "stages": [stage.model_dump() for stage in manifest.stages],
    }


def settings_of(run: Run) -> dict[str, Any]:
    """All that tells runs apart, under the dotted names that `--set` has, where it has one."""
    manifest = run.manifest
    stored, encoder, inputs = manifest.settings, manifest.encoder, manifest.inputs
    sections = stored | {
        "data": {
            "stories": stored.get("data"),
            "photos": inputs.photos,
            "notes": inputs.notes,
            "limit": manifest.data.limit,
            "split": manifest.data.train_split,
            "validation_split": manifest.data.validation_split,
        },
        "encoder": {"name": encoder.name, "fingerprint": encoder.fingerprint} | encoder.options,
        "train": stored.get("train", {}) | {"seed": manifest.seed, "stages": stored.get("stages")},
        "search": manifest.search,
        "describer": manifest.describer,
        "plugin": inputs.plugins,
    }
    limits = {key if "." in key else f"train.{key}": v for key, v in manifest.limits.items()}
    dotted = dict(flattened(sections)) | limits
    return {key: dotted[key] for key in sorted(dotted) if "." in key}


def differences(first: Run, second: Run) -> dict[str, list[Any]]:
    """The settings in which two runs differ. None stands for one that a run does not have."""
    one, other = settings_of(first), settings_of(second)
    return {
        key: [one.get(key), other.get(key)]
        for key in sorted(one.keys() | other.keys())
        if one.get(key) != other.get(key)
    }
