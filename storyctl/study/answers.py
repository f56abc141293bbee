"""Answer files, from raters' pages or from Mechanical Turk, also as spreadsheets save them."""

import json
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from storyctl.data.cells import cell_number, plain_name
from storyctl.data.photos import files_below
from storyctl.data.tables import read_records
from storyctl.errors import StoryctlError, counted, name_some
from storyctl.files.text import require_memory
from storyctl.records import natural_key
from storyctl.study.design import MTURK, Key

FORMAT = "storyctl-answers-1"
_CHOICES = {"a": 1.0, "tie": 0.0, "b": -1.0}
_MOST_BYTES = 2**27
_BYTES_A_ROW = 1500

_ABOUT_THE_TASK = ("study", "question", "workerid", "assignmentstatus")


class Asked(NamedTuple):
    """The key of one answer: who gave it, to which question, and on which criterion."""

    rater: str
    question: str
    criterion: str


Answers = dict[Asked, float]
"""A slider's value; or 1 for story A, 0 for a tie and -1 for story B."""


@dataclass(kw_only=True)
class AnswerFile:
    """A record of how one file of answers was read.

    `status` is `complete`, `partial`, `duplicate`, `foreign` or `unreadable`.
    """

    file: str
    status: str = "complete"
    counted: int = 0
    remarks: list[str] = field(default_factory=list)


class _Save(NamedTuple):
    """One file's answers, the latest first, and the time of saving that it states."""

    record: AnswerFile
    found: list[tuple[Asked, float]]
    saved_at: str = ""


def read_answers(files: Iterable[Path], key: Key) -> tuple[Answers, list[AnswerFile]]:
    """Read the answers in these files, with a record of each file.

    Each answer counts once. Where files disagree, the one that was saved last holds.
    """
    saves = [_read(path, key) for path in files]
    # Copies of one save share a place, so that the first by name is the one that counts.
    places = {frozenset(save.found): _recency(save) for save in sorted(saves, key=_recency)}
    answers: Answers = {}
    homes: dict[Asked, str] = {}
    for record, found, _ in sorted(saves, key=lambda s: places[frozenset(s.found)], reverse=True):
        repeats: Counter[tuple[str, bool]] = Counter()
        for asked, value in found:
            if asked in answers:
                repeats[homes[asked], answers[asked] == value] += 1
            else:
                answers[asked], homes[asked] = value, record.file
                record.counted += 1
        for (home, agrees), count in repeats.items():
            relation = "repeating" if agrees else "contradicting"
            record.remarks.append(f"{counted(count, 'answer')} not counted, {relation} {home}")
        if repeats and not record.counted:
            record.status = "duplicate"
    return answers, [save.record for save in saves]


def answer_files(paths: Sequence[Path]) -> Iterator[Path]:
    """These files, and the visible ones below these folders."""
    for path in paths:
        if not path.exists():
            raise StoryctlError(f"There are no answers at {path}.", hint="Check the path.")
        inside = (Path(folder, name) for folder, names in files_below(path) for name in names)
        visible = (file for file in inside if not file.name.startswith((".", "~$")))
        yield from (
            sorted(visible, key=lambda file: natural_key(str(file))) if path.is_dir() else [path]
        )


def _recency(save: _Save) -> tuple[object, ...]:
    """What orders a rater's saves.

    Earlier pages wrote no time. Their saves only grow, and a browser numbers them: `a (2).csv`.
    """
    if not save.found:
        return ()
    path = Path(save.record.file)
    copy = int(found[1]) if (found := re.search(r"\(([0-9]{1,9})\)$", path.stem)) else 0
    return save.saved_at, len(dict(save.found)), copy, path.stat().st_mtime, natural_key(path.stem)


def _read(path: Path, key: Key) -> _Save:
    record = AnswerFile(file=str(path))
    try:
        rows = list(_rows(path))
        ours = [row for row in rows if row[1]["study"].lower() == key.study]
        if others := {cells["study"] or "none" for _, cells in rows} - {
            c["study"] for _, c in ours
        }:
            other = f"{counted(len(rows) - len(ours), 'row')} not counted, from the study"
            record.remarks.append(f"{other} {name_some(sorted(others), most=2)}")
        if rows and not ours:
            record.status = "foreign"
            return _Save(record, [])
        # Saves may have been joined into one file.
        ours.sort(key=lambda row: (row[1].get("savedat", ""), row[0]), reverse=True)
        saved_at = ours[0][1].get("savedat", "") if ours else ""
        return _Save(record, _answers(ours, key, record), saved_at)
    except StoryctlError as error:
        record.status, record.remarks = "unreadable", [str(error)]
        return _Save(record, [])


def _rows(path: Path) -> Iterator[tuple[int, dict[str, str]]]:
    hint = "Save it as CSV or .xlsx, with its first row."
    if path.suffix.lower() in (".xls", ".ods", ".numbers"):
        raise StoryctlError(f"{path} is not a CSV or .xlsx file of answers.", hint=hint)
    if path.stat().st_size > _MOST_BYTES:
        raise StoryctlError(
            f"{path} is larger than the limit of {_MOST_BYTES >> 20} MiB for a file of answers.",
            hint="Split it into several files, each with the first row.",
        )
    table = read_records(path, is_header=_is_header)
    if not (table.is_sheet and table.has_names):
        raise StoryctlError(f"{path} has no columns named study and question.", hint=hint)
    require_memory(path, _BYTES_A_ROW * len(table.rows))
    names = column_names(table.keys)
    if repeated := [name for name, uses in Counter(names).items() if name and uses > 1]:
        raise StoryctlError(f"{path} has two columns named {repeated[0]}.", hint="Remove one.")
    for line, cells in zip(table.places, table.rows, strict=True):
        row = {
            name: cells.get(key, "").strip() for name, key in zip(names, table.keys, strict=True)
        }
        if (stated := row.get("format", "").lower()).startswith("storyctl-") and stated != FORMAT:
            raise StoryctlError(f"{path} is in the format {stated}.", hint="Upgrade storyctl.")
        yield line, row


def _is_header(cells: list[str]) -> bool:
    return {"study", "question"} <= set(column_names(cells))


def _answers(
    rows: list[tuple[int, dict[str, str]]], key: Key, record: AnswerFile
) -> list[tuple[Asked, float]]:
    found, raters = [], set()
    faults: dict[str, list[int]] = {}
    for line, cells in rows:
        name = cells["question"].lower()
        question = key.questions.get(name)
        rater = question and (cells.get("workerid") if question.rater == MTURK else question.rater)
        if not rater or cells.get("assignmentstatus", "").lower() == "rejected":
            fault = "rejected work" if rater else "no worker" if question else "an unknown question"
            faults.setdefault(fault, []).append(line)
            continue
        if (packed := task_answers(cells.get("taskanswers", ""))) is None:
            faults.setdefault("Answer.taskAnswers that is not a form's JSON", []).append(line)
            continue
        raters.add(rater)
        given = cells | packed
        for criterion in key.criteria:
            if not (cell := given.get(plain_name(criterion), "")):
                continue
            if (value := _value(cell, key)) is None:
                wanted = "A, B or tie" if key.design == "pairwise" else "a number from 0 to 100"
                faults.setdefault(f"{criterion} that is not {wanted}", []).append(line)
            else:
                found.append((Asked(rater, name, criterion), value))
    record.remarks += [
        f"not counted: {fault}, on line {name_some(sorted(lines))}"
        for fault, lines in faults.items()
    ]
    questions = sum(question.rater in raters for question in key.questions.values()) or len(rows)
    if (count := len(dict(found))) < (expected := questions * len(key.criteria)) or not count:
        record.status = "partial"
        record.remarks.append(f"it has {count:,} of {counted(expected, 'answer')}")
    return found


def _value(cell: str, key: Key) -> float | None:
    if key.design == "pairwise":
        return _CHOICES.get(cell.lower())
    number = cell_number(cell)
    return number if number is not None and 0 <= number <= 100 else None


def column_names(header: Sequence[str]) -> list[str]:
    """Each column's plain name, without `Input.` or `Answer.`.

    The service's other columns get no name, since a criterion may share theirs, as `Title` does.
    """
    parts = [cell.strip().lower().rpartition(".") for cell in header]
    if not any(kind == "answer" for kind, _, _ in parts):
        return [plain_name(cell.strip().lower().removeprefix("input.")) for cell in header]
    named = ((kind, plain_name(name)) for kind, _, name in parts)
    return [name if kind == "answer" or name in _ABOUT_THE_TASK else "" for kind, name in named]


def task_answers(cell: str) -> dict[str, str] | None:
    """Each field's answer in a cell of `Answer.taskAnswers`, or None if the cell is damaged."""
    if not cell:
        return {}
    try:
        packed = json.loads(cell)
        [fields] = packed if isinstance(packed, list) else [packed]
        return {plain_name(name): _answer(value) for name, value in fields.items()}
    except (ValueError, AttributeError, RecursionError):
        return None


def _answer(value: object) -> str:
    # Radio buttons come as {"A": true, "tie": false, "B": false}.
    if isinstance(value, dict):
        return " ".join(choice for choice, is_chosen in value.items() if is_chosen)
    return "" if value is None else str(value).strip()
