"""The record that stores and runs keep of the encoder that made their features."""

import hashlib
import json
import os
import shutil
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, Self

from pydantic import BaseModel, Field

from storyctl import registry
from storyctl.files.atomic import atomic_path
from storyctl.options import added_option
from storyctl.storage.encoder import DESCRIPTIONS, Encoder, StreamShape

_FILES_FOLDER = "encoder"


class EncoderRecord(BaseModel):
    """A stored description of an encoder, with enough to recognise it and to rebuild it.

    `files` maps options to copies of local weights, relative to the store or the run. `code` is the
    digest of an encoder from a `--plugin` file.
    """

    name: str
    fingerprint: str
    imported: bool
    reads_descriptions: bool = False
    recipe: dict[str, Any]
    streams: dict[str, StreamShape]
    options: dict[str, Any]
    files: dict[str, str] = Field(default_factory=dict)
    code: str | None = added_option(None)

    @classmethod
    def of(cls, name: str, encoder: Encoder) -> Self:
        recipe = dict(encoder.recipe())
        return cls(
            name=name,
            fingerprint=_fingerprint([name, recipe]),
            imported=encoder.imported,
            reads_descriptions=encoder.reads_descriptions,
            recipe=recipe,
            streams=dict(encoder.streams),
            options=encoder.pinned_options().model_dump(mode="json"),
            files={
                option: f"{_FILES_FOLDER}/{option}/{Path(os.path.normpath(path.absolute())).name}"
                for option, path in encoder.local_files().items()
            },
            code=registry.source_digest("encoder", name),
        )

    @classmethod
    def none(cls, *, reads_descriptions: bool = False) -> Self:
        """The record for a decoder that reads photos, or their descriptions, itself."""
        return cls(
            name="none",
            fingerprint="none",
            imported=False,
            reads_descriptions=reads_descriptions,
            recipe={},
            streams={},
            options={},
        )

    def revised(self, code: str | None) -> Self:
        """The record of the same recipe after an edit that left the plugin's file as `code`."""
        fingerprint = _fingerprint([self.name, self.recipe, code])
        return self.model_copy(update={"fingerprint": fingerprint, "code": code})

    def has_recipe_of(self, other: "EncoderRecord") -> bool:
        return self.revised(None).fingerprint == other.revised(None).fingerprint

    @property
    def is_edited(self) -> bool:
        """Whether the plugin's file, if this command has it, has changed since."""
        now = registry.source_digest("encoder", self.name) if self.code else None
        return now not in (None, self.code)

    @property
    def offered(self) -> dict[str, StreamShape]:
        """The streams that a decoder may ask for. Descriptions stand in for appearance."""
        if self.reads_descriptions and "language" in self.streams:
            return {"visual": self.streams["language"]} | self.streams
        return self.streams

    def stored_name(self, stream: str) -> str:
        return stream if stream in self.streams else "language"

    def lacking(self, streams: Iterable[str]) -> list[str]:
        """Those of a decoder's streams that these features cannot give."""
        text = [DESCRIPTIONS] * self.reads_descriptions
        return [stream for stream in streams if stream not in (*self.offered, *text)]

    @property
    def description(self) -> str:
        if self.imported:
            return f"imported by {self.name}, recipe unknown"
        return str(self.recipe.get("architecture", self.name))

    def options_in(self, folder: Path) -> dict[str, Any]:
        """The encoder's options, with local weights pointing at the copies in `folder`."""
        return self.options | {option: str(folder / file) for option, file in self.files.items()}

    def copy_files(self, encoder: Encoder, folder: Path) -> None:
        for option, source in encoder.local_files().items():
            _copy(source, folder / self.files[option], shutil.copyfile)

    def share_files(self, source: Path, folder: Path) -> None:
        """Give `folder` the copies that `source` holds, as hard links where that is possible."""
        for file in self.files.values():
            _copy(source / file, folder / file, _link_or_copy)


def _fingerprint(identity: list[Any]) -> str:
    return hashlib.sha256(json.dumps(identity, sort_keys=True).encode()).hexdigest()[:12]


def _copy(source: Path, target: Path, copy_file: Callable[[Any, Any], object]) -> None:
    if target.exists():
        return

    def left_out(folder: str, names: list[str]) -> list[str]:
        # A workspace inside the model's folder must not be copied into itself.
        above = target.resolve().parents
        return [n for n in names if n.startswith(".") or Path(folder, n).resolve() in above]

    with atomic_path(target) as temporary:
        if source.is_dir():
            shutil.copytree(source, temporary, copy_function=copy_file, ignore=left_out)
        else:
            copy_file(source, temporary)


def _link_or_copy(source: str | Path, target: str | Path) -> None:
    try:
        os.link(source, target)
    except OSError:
        shutil.copyfile(source, target)
