"""Parquet files, as Hugging Face's datasets write them, with photos as paths or as bytes."""

import hashlib
from pathlib import Path, PurePosixPath
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from storyctl.errors import StoryctlError, first_line
from storyctl.files.atomic import atomic_path
from storyctl.files.cache import cache_folder
from storyctl.files.text import MAX_FILE_BYTES, record_read, too_large
from storyctl.records import Photo
from storyctl.reporting import progress

# Few enough that a batch of photos stays small.
_ROWS_AT_ONCE = 64
_BUFFER_BYTES = 2**20


def read_parquet(path: Path, *, unpack_photos: bool) -> list[dict[str, Any]]:
    """The rows. With `unpack_photos`, each photo that the file holds gets a file in the cache."""
    record_read(path)
    rows: list[dict[str, Any]] = []
    names: dict[str, str] = {}
    text_bytes = 0
    try:
        with pq.ParquetFile(path, buffer_size=_BUFFER_BYTES, pre_buffer=False) as file:
            photos = [field.name for field in file.schema_arrow if _holds_photos(field.type)]
            with progress(f"Reading {path.name}", file.metadata.num_rows) as task:
                for batch in file.iter_batches(_ROWS_AT_ONCE, use_threads=False):
                    # The limit is on what stays in memory, which photos do not.
                    text_bytes += batch.drop_columns(photos).nbytes
                    if text_bytes > MAX_FILE_BYTES:
                        raise too_large(path)
                    for row in batch.to_pylist():
                        rows.append(row | {k: _photo(row[k], names, unpack_photos) for k in photos})
                    task.advance(len(batch))
    except MemoryError:
        raise
    except (pa.ArrowException, OSError, ValueError) as error:
        raise StoryctlError(
            f"{path} is not a readable Parquet file ({first_line(error)}).",
            hint="Download or save it again.",
        ) from None
    return rows


def _holds_photos(kind: pa.DataType) -> bool:
    if pa.types.is_struct(kind):
        return {field.name for field in kind} == {"bytes", "path"}
    if pa.types.is_list(kind) or pa.types.is_large_list(kind) or pa.types.is_fixed_size_list(kind):
        return _holds_photos(kind.value_type)
    return bool(pa.types.is_binary(kind) or pa.types.is_large_binary(kind))


def _photo(value: Any, names: dict[str, str], unpack: bool) -> Any:
    """`names` holds the digest of each name so far, since different photos may share one."""
    if isinstance(value, list):
        return [_photo(part, names, unpack) for part in value]
    content, name = (value["bytes"], value["path"]) if isinstance(value, dict) else (value, None)
    if not isinstance(content, bytes):
        return Photo(name) if isinstance(name, str) else None
    digest = hashlib.sha256(content).hexdigest()[:32]
    # The file is named by its content alone, so nothing in the dataset can choose where it goes.
    file = cache_folder() / "unpacked" / digest[:2] / digest
    if unpack and not file.is_file():
        with atomic_path(file) as temporary:
            temporary.write_bytes(content)
    name = PurePosixPath(str(name or digest[:16])).name
    is_own = names.setdefault(name, digest) == digest
    return Photo(name if is_own else f"{digest[:16]}/{name}", file if unpack else None)
