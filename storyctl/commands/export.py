"""The `export` command: a run's weights in a folder to hand on, with a model card."""

import json
import shutil
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from storyctl.commands.flags import AsJson, TrustRemoteCode, command
from storyctl.errors import StoryctlError
from storyctl.output.console import plain, show, show_json
from storyctl.reporting import progress, warn
from storyctl.workspace import resolve

if TYPE_CHECKING:
    from storyctl.models.decoder import Exported
    from storyctl.storage.runs import Run, StageRecord


_CARD = """\
---
{metadata}
---

# {name}

This folder holds {kind}. It was trained with storyctl {version}, as the decoder `{decoder}`, to
write about photos.

## Use

```sh
storyctl sample PHOTO_OR_FOLDER... --run PATH_OF_THIS_FOLDER
```
{usage}
## Training

The data was `{data}`, and the seed {seed}. `run.json` has every setting.

| Stage | Objective | Steps | Kept step | Validation |
|---|---|--:|--:|---|
{stages}

## Limits

The figures above are from the validation split, and are no test scores. The model writes what its
training text makes likely, so it can state things that a photo does not show. The terms of the
training data and of any base model apply to it.
"""
_USAGE = """
It also loads without storyctl, with this folder as `path`. storyctl's search adds rules against
repeats and broken sentences, so its text can differ.

```python
{}
```
"""


@dataclass(frozen=True)
class Export:
    """The folder that `export` wrote. `kind` says what it holds, and `size` is in bytes."""

    path: Path
    kind: str
    size: int


def _show(done: Export, *, output: Path, as_json: AsJson = False) -> None:
    if as_json:
        show_json({"path": done.path, "kind": done.kind, "size": done.size})
    else:
        show(plain(f"{output} holds {done.kind}, in {done.size / 1e6:,.1f} MB."))


@command(_show)
def export(
    run: Annotated[Path, typer.Argument(metavar="RUN", help="A run's folder, or its name.")],
    *,
    output: Annotated[Path, typer.Option(metavar="DIR", help="A new folder.")],
    merge: Annotated[
        bool, typer.Option("--merge", help="Save the whole model, with its adapter merged in.")
    ] = False,
    trust_remote_code: TrustRemoteCode = False,
) -> Export:
    """Save a run's best weights to hand on, with a model card. LoRA becomes a PEFT adapter."""
    from storyctl.files.atomic import atomic_path, check_outputs, remove_leftovers, write_text
    from storyctl.storage.runs import Run

    source = Run.open(run)
    weights = source.best_checkpoint()
    if output.exists() and not (output.is_dir() and not any(output.iterdir())):
        raise StoryctlError(f"{output} already exists.", hint="Name a new or empty folder.")
    check_outputs(inputs=(), folders=[output])

    from storyctl.models.checkpoints import read_checkpoint, read_weights, save_checkpoint
    from storyctl.models.decoder import Exportable
    from storyctl.models.loading import choice_of_run

    choice = choice_of_run(source, {"trust_remote_code": trust_remote_code})
    if merge and not issubclass(choice.cls, Exportable):
        raise StoryctlError(
            f"The decoder {choice.name} runs only in storyctl, so there is nothing to merge.",
            hint="Leave out --merge.",
        )
    if not source.manifest.finished:
        warn(f"{source.path} has not finished training; these are its best weights so far.")
    tensors, exported = read_weights(weights), None
    remove_leftovers(output.absolute())
    with atomic_path(output.absolute()) as folder, progress("Exporting"):
        folder.mkdir()
        if issubclass(choice.cls, Exportable):
            exported = choice.cls.export(choice.options, tensors, folder, merge=merge)
        _copy_for_sampling(source, folder, (exported and exported.options) or {})
        kept = (exported and exported.weights) or tensors
        save_checkpoint(folder / weights.relative_to(source.path), read_checkpoint(weights), kept)
        write_text(folder / "README.md", _model_card(source, output.absolute().name, exported))
        files = [file for file in folder.rglob("*") if file.is_file()]
        for file in files:
            # safetensors makes its files private, and a server often runs as another user.
            shutil.copymode(folder / "README.md", file)
        size = sum(file.stat().st_size for file in files)
    kind = exported.kind if exported else "the run without its optimiser state"
    return Export(output.absolute(), kind, size)


def _copy_for_sampling(source: "Run", folder: Path, changes: Mapping[str, Any]) -> None:
    """The run without its checkpoints, with copies of local weights and no local path.

    `changes` are to its decoder's options.
    """
    from storyctl.storage.encoder import copy_weights
    from storyctl.storage.runs import Run, RunManifest

    manifest = source.manifest.model_dump(mode="json")
    manifest |= {"invocation": None, "wandb_id": None}
    manifest["data"] |= {"path": Path(manifest["data"]["path"]).name, "from_run": None}
    for file in source.manifest.encoder.files.values():
        copy_weights(source.path / file, folder / file, shutil.copyfile)
    for section in ("decoder_options", "describer"):
        for option, value in manifest[section].items():
            may_be_path = _is_local_path(value) or (option == "model" and value)
            if section == "decoder_options" and option in changes:
                manifest[section][option] = changes[option]
            elif may_be_path and (path := resolve(value).expanduser()).exists():
                manifest[section][option] = f"./local/{section}/{option}/{path.name}"
                copy_weights(path, folder / manifest[section][option], shutil.copyfile)
    copy = Run(folder, RunManifest.model_validate(_without_folders(manifest)))
    copy.save_manifest()
    for kept in filter(Path.is_file, (source.seen_file, source.statistics_file)):
        shutil.copyfile(kept, folder / kept.name)
    if source.tokenizer_folder.is_dir():
        shutil.copytree(source.tokenizer_folder, copy.tokenizer_folder)


def _is_local_path(value: object) -> bool:
    """A prompt such as `/no_think` is none."""
    return isinstance(value, str) and (
        value.startswith("~/") or (Path(value).is_absolute() and len(Path(value).parts) > 2)
    )


def _without_folders(value: Any) -> Any:
    """A JSON value in which each local path is cut down to its last part."""
    if isinstance(value, dict):
        return {key: _without_folders(part) for key, part in value.items()}
    if isinstance(value, list):
        return list(map(_without_folders, value))
    return Path(value).name if _is_local_path(value) else value


def _model_card(run: "Run", name: str, exported: "Exported | None") -> str:
    manifest = run.manifest
    metadata = {
        "tags": ["storyctl", "visual-storytelling"],
        **(exported.metadata if exported else {}),
    }
    return _CARD.format(
        # JSON's values are YAML's too, so a model's name stays text.
        metadata="\n".join(f"{key}: {json.dumps(value)}" for key, value in metadata.items()),
        name=name,
        kind=exported.kind if exported else "a run's best weights",
        version=manifest.storyctl,
        decoder=manifest.decoder,
        usage=_USAGE.format(exported.usage.strip()) if exported else "",
        data=Path(manifest.data.path).name,
        seed=manifest.seed,
        stages="\n".join(
            _row(run, stage) for stage in manifest.stages if stage.best_step is not None
        ),
    )


def _row(run: "Run", stage: "StageRecord") -> str:
    settings = run.manifest.settings
    objective = settings.get(stage.name, {}).get("objective") or "the default"
    if stage.name == "rl" and (rewards := ", ".join(run.manifest.rewards)):
        objective += f", with {rewards}"
    value = "" if stage.best_value is None else f"{stage.measure} {stage.best_value:.4g}"
    return f"| {stage.name} | {objective} | {stage.steps:,} | {stage.best_step:,} | {value} |"
