"""`storyctl doctor`."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from storyctl.cli.console import plain, show, show_json
from storyctl.cli.flags import AsJson


def doctor(
    corenlp: Annotated[
        Path | None,
        typer.Option("--corenlp", metavar="DIR", help="A folder with SPICE's CoreNLP 3.6.0 jars."),
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Check the installation, and say how to fix what is missing."""
    from rich.table import Column, Table

    from storyctl.workflows.doctor import examine

    findings = examine(corenlp=corenlp)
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
                status = plain("missing (optional)", "yellow")
            detail = f"{finding.detail}\nFix: {finding.fix}" if finding.fix else finding.detail
            table.add_row(finding.name, status, finding.needed_for, plain(detail))
        show(table)
    if not healthy:
        raise typer.Exit(1)
