"""How a pretrained model is told the owner's note and the tone."""

from storyctl.api import tidy


def with_notes(prompt: str, about: str | None, tone: str | None) -> str:
    """A prompt that has the note before it and the tone after it."""
    if about:
        told = tidy(about).rstrip(".")
        prompt = f"The owner of the photos says: {told}. Use this, and any names in it.\n{prompt}"
    return f"{prompt} Make it {tidy(tone).rstrip('.')}." if tone else prompt
