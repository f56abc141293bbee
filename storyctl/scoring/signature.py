"""Signatures: one line that says how scores were made. Scores compare when theirs agree.

Besides the protocol and each metric's options, a signature holds a digest of every input that the
chosen metrics read, other than the predictions' own text.
"""

import hashlib
import inspect
import json
import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from storyctl import registry
from storyctl.files.stamps import stamp_of
from storyctl.options import Options
from storyctl.records import Story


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


def digest_of(entries: Iterable[object]) -> str:
    """A short hash of JSON values, whatever their order."""
    return hashlib.sha256("\n".join(sorted(map(json.dumps, entries))).encode()).hexdigest()[:8]


def file_signature(path: Path) -> str:
    """A file's or a folder's name, with a hash of its content."""
    if path.is_dir():
        files = (file for file in path.rglob("*") if file.is_file())
        digest = digest_of([file.relative_to(path).as_posix(), _hash(file)] for file in files)
    else:
        digest = _hash(path)
    return f"{path.name}@{digest}"


def with_files_signed(choices: Mapping[str, object], options: Options) -> dict[str, object]:
    """A plugin's signature, with the content of each file where it has only the option's path."""
    paths = {str(value): value for _, value in options if isinstance(value, Path)}
    return {
        key: file_signature(path) if (path := paths.get(str(value))) and path.exists() else value
        for key, value in choices.items()
    }


def plugin_signature(kind: str, name: str) -> dict[str, object]:
    """What tells one version of a plugin from another. storyctl's own covers the built-ins."""
    if code := registry.source_digest(kind, name):
        return {"code": code}
    [owner] = (entry.distribution for entry in registry.available(kind) if entry.name == name)
    if owner == registry.BUILT_IN:
        return {}
    from importlib.metadata import version

    # An editable install changes without a new version.
    source = Path(inspect.getfile(registry.load(kind, name))).read_bytes()
    return {"version": version(owner), "code": digest_of([source.replace(b"\r", b"").hex()])}


def photos_signature(stories: Sequence[Story]) -> dict[str, object]:
    """The part for the files of the stories' photos, if any were found."""
    files = {(photo.id, photo.path) for story in stories for photo in story.photos}
    found = {(name, s.size, s.digest) for name, path in files if (s := stamp_of(path))}
    return {"photos": digest_of(found)} if found else {}


def descriptions_signature(stories: Sequence[Story]) -> dict[str, object]:
    """The part for the photos' descriptions and the stories' notes, if there are any."""
    found: set[object] = {(p.id, p.description) for s in stories for p in s.photos if p.description}
    found |= {(story.photo_ids, story.about) for story in stories if story.about}
    return {"descriptions": digest_of(found)} if found else {}


def _hash(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:8]


def _parts(signature: str) -> dict[str, str]:
    return dict(part.partition(":")[::2] for part in signature.split("|"))


def _one_word(value: object) -> str:
    return re.sub(r"[\s|]+", "_", str(value))
