"""Signatures: one line that says how a score was made. Scores compare when theirs agree."""

import re
from collections.abc import Mapping


def format_signature(parts: Mapping[str, object]) -> str:
    return "|".join(f"{key}:{_one_word(value)}" for key, value in parts.items())


def differences(first: str, second: str) -> list[str]:
    """Where two signatures disagree, as in `protocol coco against vist-album`."""
    one, other = _parts(first), _parts(second)
    return [
        f"{key} {one.get(key, 'none')} against {other.get(key, 'none')}"
        for key in one | other
        if one.get(key) != other.get(key)
    ]


def _parts(signature: str) -> dict[str, str]:
    return dict(part.partition(":")[::2] for part in signature.split("|"))


def _one_word(value: object) -> str:
    return re.sub(r"[\s|]+", "_", str(value))
