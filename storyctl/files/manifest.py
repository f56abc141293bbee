"""The format name and version that every stored JSON document carries."""

import json
from pathlib import Path
from typing import Any, ClassVar, Self

from pydantic import BaseModel, ValidationError

from storyctl.errors import StoryctlError
from storyctl.files.atomic import write_json
from storyctl.files.text import read_json


class Manifest(BaseModel):
    """A stored document. Subclasses set `FORMAT` and `VERSION`."""

    FORMAT: ClassVar[str]
    VERSION: ClassVar[int]

    @classmethod
    def read(cls, path: Path) -> Self:
        return cls.parse(read_json(path), path)

    @classmethod
    def parse(cls, document: Any, path: Path) -> Self:
        if not isinstance(document, dict) or document.get("format") != cls.FORMAT:
            raise StoryctlError(f"{path} is not a {cls.FORMAT} file.", hint="Check the path.")
        version = document.get("version")
        if type(version) is not int or version < 1:
            found = "missing" if version is None else json.dumps(version)
            raise StoryctlError(
                f'{path}: "version" is {found}.',
                hint='It must be a whole number without quotes, as in "version": 1.',
            )
        if version > cls.VERSION:
            raise StoryctlError(
                f"{path} is {cls.FORMAT} version {version}, "
                f"and this storyctl reads up to version {cls.VERSION}.",
                hint="Upgrade storyctl.",
            )
        try:
            return cls.model_validate(document)
        except ValidationError as error:
            fault = error.errors()[0]
            raise StoryctlError(
                f"{path}, at {'.'.join(map(str, fault['loc']))}: {fault['msg'].lower()}.",
                hint="Correct the file there, or make it again.",
            ) from None

    def document(self) -> dict[str, Any]:
        return {"format": self.FORMAT, "version": self.VERSION, **self.model_dump(mode="json")}

    def write(self, path: Path, *, indent: int | None = 2) -> None:
        write_json(path, self.document(), indent=indent)
