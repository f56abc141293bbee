"""The `doctor` command: checks of the installation, of what settings need, and of a dataset."""

from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from storyctl.commands.flags import AsJson, Assignments, ConfigFile
from storyctl.errors import StoryctlError, first_line, missing_package
from storyctl.output.console import plain, show, show_json
from storyctl.reporting import progress, quietly

if TYPE_CHECKING:
    from storyctl.config import Config


@dataclass(frozen=True, kw_only=True)
class Finding:
    """The result of one check, with the fix if it failed."""

    name: str
    needed_for: str
    required: bool
    ok: bool
    detail: str
    fix: str | None = None


@dataclass(frozen=True)
class Check:
    """One check. Its `probe` says what it found, or raises `StoryctlError` with the fix."""

    name: str
    needed_for: str
    probe: Callable[[], str]
    required: bool = True

    def run(self) -> Finding:
        finding = partial(
            Finding, name=self.name, needed_for=self.needed_for, required=self.required
        )
        try:
            return finding(ok=True, detail=self.probe())
        except StoryctlError as error:
            return finding(ok=False, detail=error.message, fix=error.hint)
        except (ImportError, MemoryError) as error:
            if lacking := missing_package(error):
                return finding(ok=False, detail=lacking.message, fix=lacking.hint)
            fix = "Raise any limit on this job's memory, or else install that package again."
            return finding(ok=False, detail=first_line(error), fix=fix)
        except OSError as error:
            return finding(ok=False, detail=first_line(error), fix="Check that path's permissions.")


def doctor(
    corenlp: Annotated[
        Path | None,
        typer.Option("--corenlp", metavar="DIR", help="A folder with SPICE's CoreNLP 3.6.0 jars."),
    ] = None,
    recipe: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Also check all that this recipe needs.")
    ] = None,
    download: Annotated[
        bool, typer.Option("--download", help="Fetch what the recipe or the settings need.")
    ] = False,
    data: Annotated[
        Path | None,
        typer.Option(metavar="PATH", help="Also check this dataset's photos and splits."),
    ] = None,
    config: ConfigFile = None,
    assignments: Assignments = None,
    as_json: AsJson = False,
) -> None:
    """Check the installation, a recipe's models or a dataset, and say how to fix each fault."""
    from rich.table import Column, Table

    from storyctl.commands.doctor.settings import check_settings
    from storyctl.commands.experiment.recipe import read_recipe
    from storyctl.config import load_config

    settings = load_config(config, assignments or ())
    systems, tables = {"as set": settings}, []
    if recipe:
        read = read_recipe(recipe)
        tables = read.tables
        systems = {
            name: read.settings_of(name, settings).with_assignments(assignments or ())
            for name in read.systems
        }
    further: list[Check] = []
    if recipe or download or config or assignments:
        from storyctl.commands.doctor.needs import needs_checks

        further += needs_checks(systems, tables)
    if data:
        further += _dataset(data, settings)
    further.append(Check("settings", "every command", partial(check_settings, systems.values())))
    findings = examine(further, corenlp=corenlp, download=download)
    healthy = all(finding.ok for finding in findings if finding.required)
    if as_json:
        show_json({"ok": healthy, "checks": [asdict(finding) for finding in findings]})
    else:
        # Folded, because a path or an address that is cut short is of no use.
        details = Column("Details", overflow="fold")
        table = Table("Check", "Status", "Needed for", details, box=None, pad_edge=False)
        for finding in findings:
            if finding.ok:
                status = plain("ok", "green")
            elif finding.required:
                status = plain("failed", "bold red")
            else:
                status = plain("warning", "yellow")
            detail = f"{finding.detail}\nFix: {finding.fix}" if finding.fix else finding.detail
            table.add_row(finding.name, status, finding.needed_for, plain(detail))
        show(table)
    if not healthy:
        raise typer.Exit(1)


def _dataset(path: Path, settings: "Config") -> list[Check]:
    from storyctl.commands.doctor.dataset import dataset_checks
    from storyctl.data.dataset import DataOptions, open_dataset

    data = settings.options("data", DataOptions)
    # What would stop other commands fails one check here, and hides none of the others.
    shared = "keep" if data.shared_albums == "stop" else data.shared_albums
    dataset = open_dataset(
        path, reader_name=data.reader, columns=data.columns, shared_albums=shared
    )
    return dataset_checks(dataset, data.shared_albums)


def examine(
    further: Sequence[Check] = (), *, corenlp: Path | None = None, download: bool = False
) -> list[Finding]:
    """Without `download`, the network is not used and nothing is left on disk."""
    from storyctl.commands.doctor.installation import installation_checks
    from storyctl.files.hub import downloads_allowed

    findings = []
    with downloads_allowed(download), progress("Checking", len(further)) as task:
        for check in further:
            findings.append(check.run())
            task.advance()
    # These load torch, whose memory would otherwise add to that of the largest photo.
    with downloads_allowed(False), quietly():
        return [check.run() for check in installation_checks(corenlp)] + findings
