"""Writing an export: the run without its training state, and any format of the decoder's own."""

import shutil
from dataclasses import dataclass
from pathlib import Path

from storyctl.commands.export.card import model_card
from storyctl.errors import StoryctlError
from storyctl.files.atomic import atomic_path, write_text
from storyctl.files.outputs import check_outputs
from storyctl.reporting import progress, warn
from storyctl.storage.runs import Run
from storyctl.workspace import PathLike, in_workspace


@dataclass(frozen=True)
class Export:
    """The folder that `export` wrote. `kind` says what it holds, and `size` is in bytes."""

    path: Path
    kind: str
    size: int


def export(
    run: PathLike,
    *,
    output: PathLike,
    merge: bool = False,
    trust_remote_code: bool = False,
    workspace: PathLike | None = None,
) -> Export:
    """Save a run's best weights as `storyctl export` does; the keywords are its flags."""
    with in_workspace(workspace):
        source, target = Run.open(Path(run)), Path(output)
        weights = source.best_checkpoint()
        if target.exists() and not (target.is_dir() and not any(target.iterdir())):
            raise StoryctlError(f"{target} already exists.", hint="Name a new or empty folder.")
        check_outputs(inputs=(), folders=[target])

        from storyctl.models.checkpoints import read_weights
        from storyctl.models.decoder import Exportable
        from storyctl.models.loading import choice_of_run

        choice = choice_of_run(source, {"trust_remote_code": trust_remote_code})
        if merge and not issubclass(choice.kind, Exportable):
            raise StoryctlError(
                f"The decoder {choice.name} runs only in storyctl, so there is nothing to merge.",
                hint="Leave out --merge.",
            )
        if not source.manifest.finished:
            warn(f"{source.path} has not finished training; these are its best weights so far.")
        tensors, exported = read_weights(weights), None
        with atomic_path(target.absolute()) as folder, progress("Exporting"):
            _copy_for_sampling(source, weights, folder)
            if issubclass(choice.kind, Exportable):
                exported = choice.kind.export(choice.options, tensors, folder, merge=merge)
            write_text(folder / "README.md", model_card(source, target.absolute().name, exported))
            size = sum(file.stat().st_size for file in folder.rglob("*") if file.is_file())
        kind = exported.kind if exported else "the run without its optimiser state"
        return Export(target.absolute(), kind, size)


def _copy_for_sampling(source: Run, weights: Path, folder: Path) -> None:
    """What `sample` and `train --from` read, with no word of where the data lay."""
    manifest = source.manifest
    data = manifest.data.model_copy(
        update={"path": Path(manifest.data.path).name, "from_run": None}
    )
    copy = Run(
        folder, manifest.model_copy(update={"data": data, "invocation": None, "wandb_id": None})
    )
    copy.save_manifest()
    (copied := folder / weights.relative_to(source.path)).parent.mkdir()
    shutil.copyfile(weights, copied)
    if source.tokenizer_folder.is_dir():
        shutil.copytree(source.tokenizer_folder, copy.tokenizer_folder)
