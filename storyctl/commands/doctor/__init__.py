"""`doctor`: checks of the installation, of what some settings need, and of a dataset."""

from collections.abc import Sequence
from pathlib import Path

from storyctl.commands.doctor.checks import Check, Finding
from storyctl.commands.doctor.installation import installation_checks
from storyctl.files.hub import downloads_allowed
from storyctl.reporting import progress, quietly


def examine(
    further: Sequence[Check] = (), *, corenlp: Path | None = None, download: bool = False
) -> list[Finding]:
    """Without `download`, the network is not used and nothing is left on disk."""
    findings = []
    with downloads_allowed(download), progress("Checking", len(further)) as task:
        for check in further:
            findings.append(check.run())
            task.advance()
    # These load torch, whose memory would otherwise add to that of the largest photo.
    with downloads_allowed(False), quietly():
        return [check.run() for check in installation_checks(corenlp)] + findings
