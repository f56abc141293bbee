"""The contract check of generators."""

import json
from collections.abc import Mapping
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from storyctl.generation.generator import Generator, Request
from storyctl.generation.loading import search_for
from storyctl.generation.requests import require_answers
from storyctl.options import parse_options
from storyctl.records import Photo
from storyctl.search.settings import SearchOptions
from storyctl.testing.toys import drawn


def check_generator(
    kind: type[Generator], *, search: Mapping[str, Any] | None = None, **options: Any
) -> None:
    """Build `kind` with `options`, and test it on two stories and a paragraph.

    `search` holds settings that it honours, such as a `max_length` that keeps the test short.
    """
    generator = kind(parse_options(kind.Options, options, section="generator"))
    if unknown := set(generator.honours) - SearchOptions.model_fields.keys():
        raise AssertionError(f"honours names {min(unknown)}, which is no search setting")
    try:
        json.dumps(dict(generator.record()))
    except TypeError as error:
        raise AssertionError("record must give JSON values") from error
    settings = search_for(generator, search or {})
    with TemporaryDirectory() as folder:
        a, b, c = photos = [drawn(Photo(name), Path(folder)) for name in "abc"]
        requests = [
            Request(id="long", photos=(a, b, c), sentences=3),
            Request(id="short", photos=(b, a), sentences=2),
            Request(id="paragraph", photos=(c,), sentences=2),
        ]
        with generator.reading(photos) as bad:
            if bad:
                raise AssertionError(f"reading refuses a sound photo: {next(iter(bad.values()))}")
            generator.load()
            together = generator.generate(requests, settings)
            alone = generator.generate(requests[1:2], settings)
    try:
        require_answers(requests, together)
    except ValueError as error:
        raise AssertionError(str(error)) from None
    if not all(isinstance(text, str) for answer in together for text in answer.sentences):
        raise AssertionError("every sentence must be a string")
    if alone[0].sentences != together[1].sentences:
        raise AssertionError("batch mates, or an earlier call, change a text")
