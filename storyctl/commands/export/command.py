"""The `storyctl export` command."""

from pathlib import Path
from typing import Annotated

import typer

from storyctl.commands.flags import AsJson, TrustRemoteCode
from storyctl.output.console import plain, show, show_json


def export(
    run: Annotated[Path, typer.Argument(metavar="RUN", help="A run's folder, or its name.")],
    output: Annotated[Path, typer.Option(metavar="DIR", help="A new folder.")],
    merge: Annotated[
        bool, typer.Option("--merge", help="Save the whole model, with its adapter merged in.")
    ] = False,
    trust_remote_code: TrustRemoteCode = False,
    as_json: AsJson = False,
) -> None:
    """Save a run's best weights to hand on, with a model card. LoRA becomes a PEFT adapter."""
    from storyctl.commands.export.writing import export as export_run

    done = export_run(run, output=output, merge=merge, trust_remote_code=trust_remote_code)
    if as_json:
        show_json({"path": done.path, "kind": done.kind, "size": done.size})
    else:
        show(plain(f"{output} holds {done.kind}, in {done.size / 1e6:,.1f} MB."))
