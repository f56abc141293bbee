"""Infers the protocol from the predictions and references, where they make it plain."""

from collections.abc import Sequence

from storyctl.data.story_file import COCO_FORMAT, StoryFile
from storyctl.errors import StoryctlError
from storyctl.records import Story
from storyctl.scoring.protocols import PROTOCOLS
from storyctl.text.preparation import sentences_of


def infer_protocol(predictions: StoryFile, references: StoryFile) -> tuple[str, str]:
    """The protocol's name, and the reason for it."""
    stories = references.stories
    has_photos = all(story.photos for story in stories)
    if predictions.protocol == "vist-challenge" and not has_photos:
        return "vist-album", "the references name no photo sequences"
    # COCO's results format is also used for paragraphs, so there the references decide.
    if predictions.protocol and not (predictions.format == COCO_FORMAT and references.protocol):
        return predictions.protocol, f"implied by {predictions.name}"
    if references.protocol:
        return references.protocol, f"implied by {references.name}"
    if has_photos and all(len(story.photos) == 1 for story in stories):
        return _for_single_photos(stories)
    if all(story.album for story in stories):
        return "vist-album", "the references are stories in albums"
    if has_photos:
        return "vist-sequence", "the references are stories without albums"
    if _in_vist_tokens(stories):
        return "vist-album", "the references are in VIST's tokens"
    raise StoryctlError(
        f"Neither {predictions.name} nor {references.name} shows which protocol applies.",
        hint="Add --protocol vist-album for stories, coco for captions, or paragraph.",
    )


def _for_single_photos(stories: Sequence[Story]) -> tuple[str, str]:
    counts = [len(s.sentences if len(s.sentences) > 1 else sentences_of(s.text)) for s in stories]
    if 2 * sum(count > 1 for count in counts) < len(counts):
        return "coco", "the references are single sentences about one photo"
    reason = "the references are paragraphs about one photo"
    if max(counts) > (most := PROTOCOLS["paragraph"].reference_sentences or 0):
        return "paragraph-uncut", f"{reason}, and `paragraph` would cut some to {most} sentences"
    return "paragraph", reason


def _in_vist_tokens(stories: Sequence[Story]) -> bool:
    texts = (story.text.strip() for story in stories)
    alike = sum(text == text.lower() and text.endswith((" .", " !", " ?")) for text in texts)
    return alike > len(stories) / 2
