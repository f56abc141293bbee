"""Picking a protocol, an engine or a test by the name that a user typed."""

from collections.abc import Collection

from storyctl.errors import StoryctlError


def one_of(typed: str, known: Collection[str], noun: str) -> str:
    name = typed.strip().lower().replace("_", "-").replace("ization", "isation")
    if name not in known:
        raise StoryctlError(
            f"There is no {noun} named {typed}.", hint=f"Choose from: {', '.join(known)}."
        )
    return name
