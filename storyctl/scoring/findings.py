"""What the check before scoring finds: texts that were erased, cut, unmatched or hold markup."""

from collections.abc import Sequence
from typing import TypedDict

from storyctl.errors import name_some
from storyctl.reporting import warn

_MOST_IDS = 20
_LABELS = {
    "markup": "with markup",
    "cleaned": "cleaned of markup",
    "erased": "with letters erased",
    "unspaced": "without spaces between words",
    "cut": "cut for scoring",
    "failed": "refused or failed",
    "cut-short": "stopped at the length limit",
    "unaligned": "unaligned",
    "stand-in": "written without some of their photos",
    "empty": "empty",
    "missing": "missing",
    "unknown": "without references",
    "duplicate": "with several texts",
    "same": "scored against themselves",
    "ambiguous": "with the id of both a story and an album",
    "other-photos": "about other photos than their references",
}


class Finding(TypedDict):
    """One kind of fault in one file, with how many texts have it and the first of their ids.

    What a metric counted has no `ids`.
    """

    kind: str
    file: str
    count: int
    ids: list[str]
    message: str


class Findings:
    """The findings of one check, in the order found."""

    def __init__(self) -> None:
        self.found: list[Finding] = []

    def add(self, kind: str, file: str, ids: Sequence[str], message: str) -> None:
        """Record a fault and warn of it, if any text has it."""
        if ids:
            self.record(kind, file, ids, message)
            warn(message)

    def record(self, kind: str, file: str, ids: Sequence[str], message: str) -> None:
        """Record what the user asked for, which needs no warning."""
        first = list(dict.fromkeys(ids))[:_MOST_IDS]
        self.found.append(Finding(kind=kind, file=file, count=len(ids), ids=first, message=message))


def summary_lines(findings: Sequence[Finding]) -> list[str]:
    """One short line for each file with findings, and each metric's own, to stand by the scores."""
    by_file: dict[str, list[str]] = {}
    for finding in (finding for finding in findings if finding["ids"]):
        part = f"{finding['count']:,} {_LABELS[finding['kind']]}"
        by_file.setdefault(finding["file"], []).append(part)
    lines = [f"Texts in {file}: {', '.join(parts)}." for file, parts in by_file.items()]
    return lines + [
        f"{found['file']}: {found['message']}" for found in findings if not found["ids"]
    ]


def examples(ids: Sequence[str]) -> str:
    distinct = list(dict.fromkeys(ids))
    return name_some(distinct, most=2 if distinct and len(distinct[0]) >= 30 else 5)
