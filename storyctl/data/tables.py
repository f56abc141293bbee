"""Any CSV, workbook, Parquet, JSON or text file as `Records`, by its content and not its name."""

import csv
import hashlib
import io
import re
import warnings
import zipfile
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from itertools import islice
from pathlib import Path, PurePosixPath
from typing import Any

from storyctl.data.cells import Records, plain_name
from storyctl.data.columns import is_header, is_unknown_header, names_a_text, names_an_id
from storyctl.data.photos import is_photo_name, sequence_id
from storyctl.data.splits import split_called, split_named_by
from storyctl.errors import StoryctlError, counted, first_line, name_some
from storyctl.files import text as text_files
from storyctl.files.atomic import atomic_path
from storyctl.files.text import (
    MAX_FILE_BYTES,
    parse_json,
    require_memory,
    split_lines,
    too_large,
    within_memory,
)
from storyctl.records import Photo
from storyctl.reporting import note, progress

JSON_LINES_SUFFIXES = (".jsonl", ".jsonlines", ".ndjson")
KEYED_FORMAT = "id-to-text JSON"
LINES_FORMAT = "lines of text"

_DELIMITERS = "\t,;|"
_ROWS_SEARCHED_FOR_HEADER = 20
_LEAST_RECORD_BYTES = 400
# A story may open with a bracket too, as in `[male] was here`.
_OPENS_JSON = re.compile(r"""\s*(\{|\[\s*([\[{"\]0-9-]|$))""")
# In one JSON value, a brace that ends a line is never followed by an opening one.
_OPENS_JSON_LINES = re.compile(r"\s*\{[^\r\n]*\}[ \t]*[\r\n][\s\ufeff]*\{")
_OPENS_WITH_AN_ID = re.compile(r"[^\t]*\t|\s*[^\s,;|]+[,;|](?! )|\s*[^\s,;|]*[0-9][^\s,;|]*[,;|]")
# As a chat model gives a file.
_FENCED = re.compile(r"```\w*(\s.*)```\s*", re.DOTALL)
_QUOTED = re.compile(r'"[^"]*(?:""[^"]*)*"')
_LISTS = (
    *("output_stories", "annotations", "stories", "predictions", "results", "data", "images"),
    *("logs", "samples", "records", "rows"),
)

_IsHeader = Callable[[list[str]], bool]
_Row = tuple[int, list[str]]
"""A row's line in its file, and its cells."""


def read_records(
    path: Path, *, is_header: _IsHeader = is_header, unpack_photos: bool = False
) -> Records:
    """Read any file of rows. `is_header` knows a sheet's header from a title and from its rows.

    With `unpack_photos`, each photo that a Parquet file holds gets a file in the cache.
    """
    with within_memory(path):
        start = text_files.start_of(path, 4)
        if start == b"PAR1":
            return listed_records(_parquet_rows(path, unpack_photos), str(path), "Parquet")
        if start == b"PK\x03\x04":
            return _workbook(path, is_header)
        text, suffix = text_files.read_text(path), path.suffix.lower()
        is_named_table = suffix in (".csv", ".tsv")
        if (is_named_table or suffix.startswith(".json")) and (fenced := _FENCED.fullmatch(text)):
            text = fenced[1]
        is_json = _OPENS_JSON.match(text) or (suffix.startswith(".json") and "\t" not in text[:200])
        if is_json and not is_named_table:
            require_memory(path, 2 * len(text) + _LEAST_RECORD_BYTES * text.count("{"))
            return _json(text, path)
        require_memory(path, 7 * len(text) + _LEAST_RECORD_BYTES * text.count("\n"))
        if is_named_table or _is_delimited(text, is_header):
            return _delimited(split_lines(text), path, is_header)
        rows = [{"text": line} for line in split_lines(text)]
        return Records(str(path), LINES_FORMAT, rows, range(1, len(rows) + 1), has_names=False)


def _json(text: str, path: Path) -> Records:
    def unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        if len(found := dict(pairs)) == len(pairs):
            return found
        repeated = [key for key, count in Counter(key for key, _ in pairs).items() if count > 1]
        raise StoryctlError(
            f"{path} has {counted(len(repeated), 'duplicate key')}: {name_some(repeated)}.",
            hint="Keep one entry for each.",
        )

    is_named_so = path.suffix.lower() in JSON_LINES_SUFFIXES
    if _OPENS_JSON_LINES.match(text) or (is_named_so and not re.match(r"\s*(\[|\{\s*\n)", text)):
        lines = dict(text_files.parse_json_lines(text, path))
        if len(lines) != 1:
            return Records(str(path), "JSON Lines", list(lines.values()), list(lines))
    return json_records(parse_json(text, path, object_pairs_hook=unique), str(path))


def json_records(document: Any, name: str) -> Records:
    """The rows of a JSON value: a list, an object around one, a data frame, or texts by id."""
    if isinstance(document, list):
        return listed_records(document, name, "JSON")
    if not isinstance(document, dict):
        raise StoryctlError(
            f"{name} holds a single value, not stories.", hint='Write {"id": "text", ...}.'
        )
    if (rows := _wrapped_rows(document)) is not None:
        unit = "annotation" if rows is document.get("annotations") else "record"
        records = listed_records(rows, name, "JSON", unit)
    elif any(map(names_an_id, document)):
        records = Records(name, "JSON Lines", [document], [1])
    else:
        records = keyed_records(document, name)
    records.document = document
    return records


def listed_records(values: list[Any], name: str, kind: str, unit: str = "record") -> Records:
    # VIST wraps each of its annotations in a list.
    rows = [v[0] if isinstance(v, list) and len(v) == 1 else v for v in values]
    return Records(name, kind, rows, range(1, len(rows) + 1), unit)


def _wrapped_rows(document: dict[str, Any]) -> list[Any] | None:
    """The records that an object holds under one key, or as a data frame's columns."""
    match document:
        case {"columns": list(names), "data": list(cells)} if all(
            isinstance(row, list) and len(row) == len(names) for row in cells
        ):
            return [dict(zip(map(str, names), row, strict=True)) for row in cells]
    for rows in map(document.get, _LISTS):
        if isinstance(rows, list) and all(isinstance(part, list | dict) for part in rows):
            return rows
    columns = list(document.values())
    if all(split_called([key]) and isinstance(rows, list) for key, rows in document.items()):
        listed = [(split, row) for split, rows in document.items() for row in rows]
        if all(isinstance(row, dict) for _, row in listed):
            return [{"split": split} | row for split, row in listed]
    if any(map(names_an_id, document)) and len({type(column) for column in columns}) == 1:
        if isinstance(columns[0], dict):
            return [{key: cells.get(row) for key, cells in document.items()} for row in columns[0]]
        has_ids = any(plain_name(key).endswith("id") for key in document)
        if has_ids and isinstance(columns[0], list) and len(set(map(len, columns))) == 1:
            return [dict(zip(document, row, strict=True)) for row in zip(*columns, strict=True)]
    return None


def keyed_records(mapping: Mapping[Any, Any], name: str) -> Records:
    """The rows of `{id: text}`, `{id: [texts]}`, `{id: record}` and `{album: {id: text}}`."""
    nested = {key: value for key, value in mapping.items() if _holds_keyed_texts(value)}
    # The ids of an album's stories are their own, and the numbers of a story's sentences are not.
    uses = Counter(inner for value in nested.values() for inner in value)
    are_positions = max(uses.values(), default=0) > 1 and all(str(k).isdigit() for k in uses)
    rivals = ("id", "storyid", "imageid", "imgid", "cocoid")
    rows, places = [], []
    for key, value in mapping.items():
        parts = value if isinstance(value, list | tuple) and value else [value]
        if key in nested:
            for inner, text in value.items():
                ids = {"id": key, "position": inner} if are_positions else _in_album(key, inner)
                rows.append({**ids, "text": text})
                places.append(f"{key}, {inner}")
        elif all(isinstance(part, dict) for part in parts):
            for part in parts:
                rest = {str(k): v for k, v in part.items() if plain_name(str(k)) not in rivals}
                rows.append(_keyed_by(key) | rest)
                places.append(key)
        else:
            rows.append(_keyed_by(key) | {"text": value})
            places.append(key)
    return Records(name, KEYED_FORMAT, rows, places, unit="id", has_names=False)


def _holds_keyed_texts(value: Any) -> bool:
    is_filled = isinstance(value, dict) and bool(value)
    return is_filled and all(re.search("[0-9]", str(k)) and not names_a_text(str(k)) for k in value)


def _keyed_by(key: Any) -> dict[str, Any]:
    """A key may be a photo's name, and Flickr's token files number its captions: `1.jpg#0`."""
    if isinstance(key, str) and (numbered := re.fullmatch(r"(.+\.\w+)#[0-9]+", key.strip())):
        return {"id": numbered[1], "photo": numbered[1]}
    return {"id": key, "photo": key} if is_photo_name(str(key).strip()) else {"id": key}


def _in_album(album: Any, key: Any) -> dict[str, Any]:
    photos = re.split("[_,-]", key) if re.fullmatch(r"[0-9]+([_,-][0-9]+)+", str(key)) else []
    return {"album": album, "id": sequence_id(photos) or key, "photos": photos}


def _is_delimited(text: str, is_header: _IsHeader) -> bool:
    lines = [line for line in split_lines(text[: 2**16]) if line.strip()][:50]
    if 2 * sum(bool(_OPENS_WITH_AN_ID.match(line)) for line in lines) >= len(lines):
        return True
    # A header may stand below a title, and then most rows have as many cells as it has.
    rows = [re.split("[\t,;|]", line) for line in lines]
    at = next((n for n, row in enumerate(rows[:_ROWS_SEARCHED_FOR_HEADER]) if is_header(row)), None)
    return at is not None and (
        at == 0 or 2 * sum(len(row) >= len(rows[at]) for row in rows[at:]) > len(rows)
    )


def _delimited(lines: list[str], path: Path, is_header: _IsHeader) -> Records:
    """Find the delimiter and the header, which may stand below a title."""
    filled = ((n, line) for n, line in enumerate(lines, 1) if line.strip(f"{_DELIMITERS} "))
    top = [(n, line) for n, line in islice(filled, _ROWS_SEARCHED_FOR_HEADER) if line[:4] != "sep="]
    ways = [(n, delimiter) for n in range(len(top)) for delimiter in _DELIMITERS]
    split = [_split(top[n][1], delimiter) for n, delimiter in ways]
    if (at := _header_among(split, is_header)) is not None:
        above, delimiter = ways[at]
        if above:
            note(f"{path}: passed over {counted(above, 'line')} above the header.")
        return _sheet(split[at], _rows(lines, top[above][0], delimiter, path), delimiter, path)
    number, first = top[0] if top else (0, "")
    # Without a header the id comes first, so the first delimiter met is the file's.
    if not (found := re.search("\t", first) or re.search(f"[{_DELIMITERS}]", first)):
        raise StoryctlError(
            f"{path} is not JSON, JSON Lines or a table." if first else f"{path} is empty.",
            hint="Give it a header and several columns, or write an id, a tab and the text on "
            "each line.",
        )
    return _sheet(None, _rows(lines, number - 1, found[0], path), found[0], path)


def _header_among(rows: list[list[str]], knows: _IsHeader) -> int | None:
    """The first row that names known columns, or else the first wide one if it has only labels."""
    wide = [n for n, cells in enumerate(rows) if sum(bool(cell.strip()) for cell in cells) > 1]
    unknown = (n for n in wide[:1] if knows is is_header and is_unknown_header(rows[n]))
    known = (n for n, cells in enumerate(rows) if len(cells) > 1 and knows(cells))
    return next(known, next(unknown, None))


def _split(line: str, delimiter: str) -> list[str]:
    cells = ((cell, cell.strip(" ")) for cell in line.split(delimiter))
    return [bare[1:-1].replace('""', '"') if _QUOTED.fullmatch(bare) else c for c, bare in cells]


def _rows(lines: list[str], skipped: int, delimiter: str, path: Path) -> list[_Row]:
    if delimiter != "\t":
        return list(_quoted_rows(lines, skipped, delimiter, path))
    # Scripts write TSV without quoting, so there a text may well open with a quotation mark.
    with suppress(StoryctlError):
        rows = list(_quoted_rows(lines, skipped, delimiter, path))
        if not any(re.search(r"\n\S*[0-9]\S*\t", cell) for _, cells in rows for cell in cells):
            return rows
    return [(n, _split(line, delimiter)) for n, line in enumerate(lines[skipped:], skipped + 1)]


def _quoted_rows(lines: list[str], skipped: int, delimiter: str, path: Path) -> Iterator[_Row]:
    dialect: dict[str, Any] = {"delimiter": delimiter, "strict": True}
    reader = csv.reader((f"{line}\n" for line in lines[skipped:]), **dialect)
    is_spaced = re.compile(rf'[^"{delimiter}]*[{delimiter}] +"').match
    line = skipped + 1
    try:
        for cells in reader:
            # People type a space after the delimiter, which hides a cell's quotes from `csv`.
            if delimiter != "\t" and is_spaced(lines[line - 1]):
                with suppress(csv.Error):
                    cells = next(csv.reader([lines[line - 1]], skipinitialspace=True, **dialect))
            yield line, cells
            line = skipped + reader.line_num + 1
    except csv.Error as error:
        if "field limit" in str(error):
            raise StoryctlError(
                f"{path}, line {line}: a cell is over the limit of "
                f"{csv.field_size_limit():,} characters.",
                hint="Shorten it, or close its quotation mark.",
            ) from None
        raise StoryctlError(
            f"{path}, line {line}: a quotation mark is out of place.",
            hint='Put the whole cell in quotes, and double those inside it: "a ""b"" c".',
        ) from None


def _sheet(header: list[str] | None, rows: list[_Row], delimiter: str, path: Path) -> Records:
    """Each row under the header's names. A workbook has no `delimiter`.

    Without a header, a row is an id and a text, or its cells are numbered.
    A short row lacks its last keys.
    """
    # Joining files repeats the header.
    rows = [row for row in rows if row[1] != header and any(map(str.strip, row[1]))]
    given = header or ["id", "text"]
    widths = set() if header else {len(_trimmed(cells)) for _, cells in rows}
    if len(rows) > 1 and len(widths) == 1 and (width := widths.pop()) > 2:
        given = [str(number) for number in range(1, width + 1)]
    names = [n.strip() or (f"Unnamed: {k}" if k else "") for k, n in enumerate(_trimmed(given))]
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise StoryctlError(
            f"{path} has two columns with one name: {repeated[0]!r}.", hint="Rename one of them."
        )
    # An unquoted text may hold the delimiter, which is harmless only if it is the last and only.
    texts, width = list(filter(names_a_text, names)), len(names)
    ends_in_text = texts == names[-1:] or (width == 2 and not texts and names_an_id(names[0]))
    found = []
    for line, cells in rows:
        if len(cells) > len(given) and len(kept := _trimmed(cells)) > width:
            if not ends_in_text:
                raise StoryctlError(
                    f"{path}, line {line}: {len(kept)} cells stand under {width} columns.",
                    hint=f"Name each column, and quote any cell that holds {delimiter!r}.",
                )
            cells[width - 1 :] = [delimiter.join(kept[width - 1 :])]
        row = dict(zip(names, cells, strict=False))
        found.append(row if header or width > 2 else row | _keyed_by(row["id"]))
    kind = {"\t": "TSV", "": "Excel"}.get(delimiter, "CSV")
    return Records(
        str(path), kind, found, [line for line, _ in rows], has_names=bool(header), header=names
    )


def _trimmed(cells: list[str]) -> list[str]:
    return cells[: max(index for index, cell in enumerate(cells) if cell.strip()) + 1]


def _workbook(path: Path, is_header: _IsHeader) -> Records:
    """The one sheet that holds stories, or all such if each is named after a split."""
    sheets = {}
    for name, rows in _sheets(path).items():
        at = _header_among([cells for _, cells in rows[:_ROWS_SEARCHED_FOR_HEADER]], is_header)
        sheets[name] = (None, rows) if at is None else (rows[at][1], rows[at + 1 :])
    sheets = {name: s for name, s in sheets.items() if s[0] and is_header(s[0])} or sheets
    header, rows = next(iter(sheets.values()), (None, []))
    if len(sheets) < 2:
        return _sheet(header, rows, "", path)
    splits = {name: split_named_by([name]) or "" for name in sheets}
    if not header or not all(splits.values()) or any(h != header for h, _ in sheets.values()):
        raise StoryctlError(
            f"{path} has stories on {len(sheets)} sheets: {name_some(sheets)}.",
            hint="Keep one, or give them the same header and name them train, val and test.",
        )
    rows = [(n, [splits[name], *cells]) for name, (_, own) in sheets.items() for n, cells in own]
    return _sheet(["Split" if "split" in header else "split", *header], rows, "", path)


def _sheets(path: Path) -> dict[str, list[_Row]]:
    """The filled rows of each visible sheet that has any, all equally wide."""
    from openpyxl import load_workbook
    from openpyxl.utils.escape import unescape

    def text(value: Any) -> str:
        # Excel keeps 15 digits of a number, so a longer id is shown as rounded, and then refused.
        if isinstance(value, int | float) and abs(value) >= 1e15:
            return f"{value:.5E}"
        # A carriage return is stored as `_x000D_`, and an emoji may be as two such halves.
        cell = "" if value is None else unescape(str(value)).replace("\r\n", "\n")
        return cell.encode("utf-16", "surrogatepass").decode("utf-16", "replace")

    content, sheets = io.BytesIO(text_files.read_bytes(path)), {}
    hint = "Save it as .xlsx or as CSV. If it is an archive, unpack it."
    # The library warns of styles and extensions that it would drop on saving.
    with _reading(path, ".xlsx workbook", hint), warnings.catch_warnings(action="ignore"):
        if sum(member.file_size for member in zipfile.ZipFile(content).infolist()) > MAX_FILE_BYTES:
            raise too_large(path)
        for sheet in load_workbook(content, read_only=True, data_only=True).worksheets:
            # Other programs than Excel often record a wrong size, which would cut the rows short.
            sheet.reset_dimensions()
            rows = enumerate((list(map(text, row)) for row in sheet.iter_rows(values_only=True)), 1)
            filled = [row for row in rows if any(map(str.strip, row[1]))]
            if filled and sheet.sheet_state == "visible":
                width = max(2, *(len(cells) for _, cells in filled))
                sheets[sheet.title] = [(n, row + [""] * (width - len(row))) for n, row in filled]
    return sheets


@contextmanager
def _reading(path: Path, kind: str, hint: str) -> Iterator[None]:
    """A damaged or foreign file makes a library raise nearly anything, from KeyError on."""
    try:
        yield
    except (StoryctlError, MemoryError):
        raise
    except Exception as error:
        problem = f"{path} is not a readable {kind} ({first_line(error)})."
        raise StoryctlError(problem, hint=hint) from None


def _parquet_rows(path: Path, unpack_photos: bool) -> list[dict[str, Any]]:
    """The rows, in which each photo that the file holds is a `Photo`."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    def holds_photos(kind: Any) -> bool:
        if pa.types.is_struct(kind):
            return {field.name for field in kind} == {"bytes", "path"}
        if isinstance(kind, pa.ListType | pa.LargeListType | pa.FixedSizeListType):
            return holds_photos(kind.value_type)
        return kind in (pa.binary(), pa.large_binary())

    text_files.record_read(path)
    rows, digests, text_bytes = [], dict[str, str](), 0
    with (
        _reading(path, "Parquet file", "Download or save it again."),
        pq.ParquetFile(path, buffer_size=2**20, pre_buffer=False) as file,
        progress(f"Reading {path.name}", file.metadata.num_rows) as task,
    ):
        photos = [field.name for field in file.schema_arrow if holds_photos(field.type)]
        # Few enough rows that a batch of photos stays small.
        for batch in file.iter_batches(64, use_threads=False):
            # The limit is on what stays in memory, which photos do not.
            if (text_bytes := text_bytes + batch.drop_columns(photos).nbytes) > MAX_FILE_BYTES:
                raise too_large(path)
            for row in batch.to_pylist():
                rows.append(row | {k: _held_photo(row[k], digests, unpack_photos) for k in photos})
            task.advance(len(batch))
    return rows


def _held_photo(value: Any, digests: dict[str, str], unpack: bool) -> Any:
    """`digests` holds that of each name so far, since different photos may share a name."""
    if isinstance(value, list):
        return [_held_photo(part, digests, unpack) for part in value]
    content, name = (value["bytes"], value["path"]) if isinstance(value, dict) else (value, None)
    if not isinstance(content, bytes):
        return Photo(name) if isinstance(name, str) else None
    from storyctl.files.cache import cache_folder

    digest = hashlib.sha256(content).hexdigest()[:32]
    # The file is named by its content alone, so nothing in the dataset can choose where it goes.
    file = cache_folder() / "unpacked" / digest[:2] / digest
    if unpack and not file.is_file():
        with atomic_path(file) as temporary:
            temporary.write_bytes(content)
    name = PurePosixPath(str(name or digest[:16])).name
    is_own = digests.setdefault(name, digest) == digest
    return Photo(name if is_own else f"{digest[:16]}/{name}", file if unpack else None)
