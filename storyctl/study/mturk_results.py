"""Mechanical Turk's results file: which columns are ours, and a `crowd-form`'s packed answers."""

import json
from collections.abc import Sequence

from storyctl.data.columns import plain_name

_ABOUT_THE_TASK = ("study", "question", "workerid", "assignmentstatus")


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
