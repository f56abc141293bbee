"""What `runs` says of a run, and of two."""

from datetime import datetime
from typing import Any

from storyctl.config import flattened
from storyctl.storage.run_log import RunLog
from storyctl.storage.runs import Inputs, Run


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
    stored, encoder, inputs = manifest.settings, manifest.encoder, manifest.inputs or Inputs()
    sections = stored | {
        "data": {
            "stories": stored.get("data"),
            "photos": inputs.photos,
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
