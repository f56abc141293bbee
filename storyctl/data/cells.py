"""What one cell or JSON value holds: an id, a list, or the names of photos."""

import ast
import json
import posixpath
import re
import warnings
from contextlib import suppress
from typing import Any

from storyctl.data.fields import as_id, is_null
from storyctl.data.photo_search import is_photo_name
from storyctl.errors import StoryctlError
from storyctl.records import Photo

_LONGEST_LIST = 2**17
_LONGEST_NAME = 1000
_OPENS_A_LIST = re.compile(
    r"""\s*(\[[\s\[]*\{?['"]|\[[0-9\s,]*\]\s*$|\(['"].*['"],.*\)\s*$|\{['"][^:]*['"]\}\s*$)"""
)
_ARRAY = re.compile(r"\s*(?:array|list)\((\[.*\])(?:,\s*dtype=[^()]*)?\)\s*", re.DOTALL)
_ELEMENT = re.compile(r"""('(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+"|\b[0-9]+\b)(\s+(?=['"0-9]))?""")


def cell_id(cell: str, place: str) -> str:
    """An id as it was before a spreadsheet or a data frame saved it."""
    cell = cell.strip().lstrip("\ufeff")
    if re.fullmatch(r"[0-9][.,][0-9]+[Ee]\+[0-9]+", cell):
        raise StoryctlError(
            f"{place}: a spreadsheet has rounded the id to {cell}.",
            hint="Import the original file with the id column as text, and save it again.",
        )
    # Data frames add `.0`, and people guard long ids from spreadsheets with `'` or `="..."`.
    guarded = re.fullmatch(r"""([0-9]+)[.,]0+|'([0-9]+)|="(.*)\"""", cell)
    return guarded[guarded.lastindex or 0] if guarded else cell


def unpacked(value: Any, place: str) -> Any:
    """The list that JSON, pandas or NumPy wrote into a text, or else the value as it is."""
    if not isinstance(value, str) or len(value) > _LONGEST_LIST:
        return list(value) if isinstance(value, tuple) else value
    if array := _ARRAY.fullmatch(value):
        value = array[1]
    if not _OPENS_A_LIST.match(value):
        return value
    with suppress(ValueError, RecursionError):
        return json.loads(value, strict=False)
    # NumPy leaves out the commas, and Python would then join the texts into one.
    literal = _ELEMENT.sub(lambda part: part[1] + "," * bool(part[2]), value.strip())
    literal = literal.replace("\xa0", " ")
    with (
        suppress(ValueError, TypeError, SyntaxError, RecursionError, MemoryError),
        warnings.catch_warnings(action="ignore"),
    ):
        # A set is read as a list, which keeps its order.
        return list(ast.literal_eval(f"[{literal[1:-1]}]" if literal[0] == "{" else literal))
    # Prose may open so too, as in `["Go!"] he said.`
    if re.search(r"[\])]\s*[^\s\]),'\"]", value) and not value.rstrip().endswith(("]", ")")):
        return value
    raise StoryctlError(
        f"{place}: a cell opens a list that cannot be read: {value.strip()[:40]}...",
        hint='Write it as ["first", "second"]. If it is cut short, save the table again.',
    )


def is_blank(value: Any) -> bool:
    # Visual Writing Prompts marks an empty cell with `{}`.
    return is_null(value) or (isinstance(value, str) and value.strip() in ("", "{}"))


def photos_in_cell(value: Any, place: str, *, is_list: bool) -> list[Photo] | None:
    """The photos that a value names, or None if it holds something else."""
    value = unpacked(value, place)
    if is_blank(value):
        return []
    parts = _names_in(value, is_list=is_list) if isinstance(value, str) else value
    photos = list(map(_photo, parts if isinstance(parts, list) else [parts]))
    return None if None in photos else list(filter(None, photos))


def _names_in(cell: str, *, is_list: bool) -> list[str]:
    for separator in (r"[;|\n]", ",", r"\s"):
        parts = [part.strip() for part in re.split(separator, cell) if part.strip()]
        are_names = all(is_photo_name(part) or part.isdigit() for part in parts)
        are_bare = is_list and separator != r"\s" and not is_photo_name(cell)
        if len(parts) > 1 and (are_names or are_bare):
            return parts
    return [cell]


def _photo(value: Any) -> Photo | None:
    if isinstance(value, Photo):
        return value
    name = as_id(value.get("path") if isinstance(value, dict) else value)
    if name is None or len(name) > _LONGEST_NAME or "\0" in name:
        return None
    return Photo(name if "://" in name else posixpath.normpath(name.replace("\\", "/")))
