"""The `train` command that reproduces a run."""

import inspect
import shlex
from pathlib import Path
from typing import Any

from storyctl.commands.flags import setting_of, type_of
from storyctl.commands.train import train
from storyctl.config import TRAINING_SECTIONS, as_typed, flattened, load_config
from storyctl.errors import name_some
from storyctl.reporting import note, quietly, warn
from storyctl.search.settings import SELECTION_KEYS
from storyctl.storage.features import store_path
from storyctl.storage.runs import RUNS_FOLDER, Invocation, Run, settings_of

_ONLY_FOR = {"beam": "beam", **dict.fromkeys(("temperature", "top_k", "top_p"), "sample")}
"""The search settings that are refused with any other method."""


def command_of(run: Run) -> str:
    """A shell command that needs no settings file."""
    invocation = run.manifest.invocation or _from_stored_settings(run)
    unused = tuple(f"{name}." for name in _unused_by(run, invocation.settings))
    settings = {k: v for k, v in invocation.settings.items() if not f"{k}.".startswith(unused)}
    if run.manifest.has_earlier_defaults:
        settings["train.defaults"] = "paper"
    if "train.run" in settings:
        # The folder may have been renamed.
        settings["train.run"] = str(run.path)
    words = ["storyctl", *(word for file in invocation.plugins for word in ("--plugin", file))]
    words.append("train")
    flags = _train_flags()
    for key, flag in flags.items():
        if key in settings:
            words += [flag, str(settings[key])]
    for key, value in settings.items():
        if key not in flags:
            words += ["--set", f"{key}={as_typed(value)}"]
    _warn_of_newer_settings(run, invocation.settings)
    return shlex.join(words)


def _unused_by(run: Run, given: dict[str, Any]) -> list[str]:
    """The settings and sections that a file may have held, and that `train` refuses as flags."""
    manifest, stored = run.manifest, run.manifest.settings
    stages = [stored[stage.name] for stage in manifest.stages]
    rewards = {spec.partition("=")[0] for stage in stages for spec in stage.get("rewards", ())}
    rewards |= stored.get("reward", {}).keys()
    unused = [f"search.{key}" for key in SELECTION_KEYS]
    unused += [k for k in given if k.startswith("reward.") and k.split(".")[1] not in rewards]
    if "mle" not in stored:
        unused.append("mle")
    if "rl" not in stored:
        # Without `train.stages`, the rewards can only be those that turn a decoder's own off.
        kept = () if "train.stages" in given else ("rl.rewards",)
        unused += [key for key in given if key.startswith("rl.") and key not in kept]
    if all(stage.get("select") in ("loss", "reward") for stage in stages):
        unused.append("metric")
    if not manifest.encoder.streams:
        unused += ["train.features", "train.standardise"]
    if not manifest.encoder.reads_descriptions:
        unused.append("describer")
    if not manifest.data.held_out:
        unused.append("train.hold_out")
    if stored["train"]["from"]:
        unused += ["decoder.min_count", "decoder.init_range", "train.standardise"]
    return unused


def _train_flags() -> dict[str, str]:
    """The flags of `train` that take one value, by their settings."""
    return {
        setting.key: f"--{name.rstrip('_').replace('_', '-')}"
        for name, flag in inspect.signature(train).parameters.items()
        if (setting := setting_of(flag)) and type_of(flag) in (str, int, Path)
    }


def _warn_of_newer_settings(run: Run, settings: dict[str, Any]) -> None:
    with quietly():
        standing = load_config().dotted()
    had = settings_of(run)
    if newer := [
        key
        for key, value in standing.items()
        if key.partition(".")[0] in TRAINING_SECTIONS
        and key not in settings
        and value != had.get(key)
    ]:
        warn(f"storyctl.toml has since set {name_some(newer)}, which the command would take up.")


def _from_stored_settings(run: Run) -> Invocation:
    """For an export or a run of the first release, which say nothing of how they were asked for."""
    note(f"{run.path} does not record its command, so this one spells out the defaults too.")
    manifest = run.manifest
    stored, data, method = manifest.settings, manifest.data, manifest.search.get("method")
    rewards = stored.get("rl", {}).get("rewards", ())
    settings = {
        **dict(
            flattened({s: stored.get(s, {}) for s in ("decoder", "fusion", "mle", "rl", "reward")})
        ),
        **{
            f"search.{k}": v
            for k, v in manifest.search.items()
            if _ONLY_FOR.get(k, method) == method
        },
        **{key if "." in key else f"train.{key}": limit for key, limit in manifest.limits.items()},
        **{f"describer.{key}": value for key, value in manifest.describer.items()},
        "data.path": str(run.dataset_path() or data.path),
        "data.reader": data.reader,
        "data.limit": data.limit,
        "train.split": data.train_split,
        "train.validation_split": None if data.held_out else data.validation_split,
        "train.stages": [stage.name for stage in manifest.stages],
        "train.precision": stored["train"]["precision"],
        "train.standardise": manifest.is_standardised if manifest.encoder.streams else None,
        "train.features": str(store_path(manifest.encoder)) if manifest.encoder.streams else None,
        "train.warm_start": stored["train"]["from"] and _parent(run),
        "train.seed": manifest.seed,
        "train.run": str(run.path),
    }
    # These are worked out from other settings, or are no part of training.
    derived = ["mle.limits", "rl.limits", "search.rerank", "search.rerank_by"]
    if "=" in "".join(rewards):
        derived += [f"reward.{name}.weight" for name in stored["reward"]]
    return Invocation(
        settings={k: v for k, v in settings.items() if v is not None and k not in derived}
    )


def _parent(run: Run) -> str:
    if parent := run.parent():
        return str(parent.path)
    warn(f"The run that it started from is not in {RUNS_FOLDER}/: put its folder after --from.")
    return "RUN"
