"""What the illustrated page shows of one system's predictions, or of a comparison."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import islice, zip_longest
from pathlib import Path
from statistics import fmean

from storyctl.data.photo_locator import PhotoLocator
from storyctl.evaluation.compare.results import ByScore, Comparison, SystemResult
from storyctl.evaluation.compare.rows import Entry
from storyctl.evaluation.pairing import Pairing
from storyctl.formats.story_file import StoryFile
from storyctl.records import Story
from storyctl.storage.predictions import Predictions, StoredStory

_LEFT_OUT_BESIDE_STORIES = ("bleu-1", "bleu-2", "bleu-3")


def illustrate_predictions(path: Path, predictions: Predictions, *, most: int) -> None:
    from storyctl.pages.stories import Illustrated, Telling, write_page

    source, stories = predictions.source, list(map(StoredStory.story, predictions.stories))
    locate = PhotoLocator([StoryFile(name="", format="", stories=stories, source=source)], None)
    model = source.get("decoder", {}).get("model")
    generator = f"the generator {source.get('generator')}" + (f", on {model}" if model else "")
    descriptions = {tuple(story.photos): story.descriptions or () for story in predictions.stories}
    scores = source.get("reranking", {}).get("scores", {})
    humans = {tuple(story.photos): story for story in reversed(predictions.references)}
    by_photos: dict[tuple[str, ...], list[Story]] = {}
    for story in stories:
        by_photos.setdefault(story.photo_ids, []).append(story)
    shown = []
    for photos, samples in islice(by_photos.items(), most):
        tellings = [
            Telling(s.id if len(samples) > 1 else "model", s.sentences, scores.get(s.id) or {})
            for s in samples
        ]
        tellings += [Telling("human", humans[photos].sentences)] if photos in humans else []
        pairs = zip_longest(map(locate, samples[0].photos), descriptions[photos])
        described = [replace(photo, description=text) for photo, text in pairs]
        shown.append(Illustrated(samples[0].id, described, tellings))
    notes = [f"Written by {source.get('run') or generator}."]
    if any(descriptions.values()):
        notes.append(
            "The model read only the small text under each photo. To correct one, add "
            '--describe "PHOTO=what it shows" to the command.'
        )
    write_page(path, shown, total=len(by_photos), notes=notes)


def illustrate_comparison(
    path: Path, comparison: Comparison, entries: Sequence[Entry], pairing: Pairing, *, most: int
) -> None:
    """A system with several seeds shows its first one's stories, beside the mean scores."""
    from storyctl.pages.stories import Illustrated, Telling, write_page

    references, shown = pairing.references, []
    systems = [
        pair for pair in zip(entries, comparison.systems, strict=True) if not pair[0].control
    ]
    for name, story in islice(pairing.systems[0].items(), most):
        passages = references.targets[name].references
        human = next((p for p in passages if p.story.photo_ids == story.photo_ids), passages[0])
        tellings = [
            Telling(
                entry.name,
                references.passage(entry.seeds[0][name]).written_sentences,
                _scores_of(name, len(story.photos), result),
            )
            for entry, result in systems
        ]
        tellings += [Telling("human", human.written_sentences)] * pairing.has_references
        shown.append(Illustrated(name, list(map(pairing.locate, story.photos)), tellings))
    names, level = list(comparison.systems[0].scores), 1 - comparison.confidence
    table = [["System", *names]]
    table += [[s.name, *(_cell(s, name, level) for name in names)] for s in comparison.systems]
    legend = (
        f"± is half the {comparison.confidence * 100:g}% interval. "
        f"* marks p < {level:g} against {comparison.systems[0].name}."
    )
    total, notes = len(pairing.systems[0]), [legend, comparison.signature]
    write_page(path, shown, total=total, table=table, notes=notes)


def _scores_of(name: str, photos: int, system: SystemResult) -> ByScore:
    """Under `per-photo`, a story's score is the mean of its sentences'."""
    items = [
        system.per_item.get(key, {}) for key in (name, *(f"{name}/{n + 1}" for n in range(photos)))
    ]
    scores: ByScore = {}
    for metric in (name for name in system.scores if name not in _LEFT_OUT_BESIDE_STORIES):
        values = [value for item in items if (value := item.get(metric)) is not None]
        scores[metric] = items[0].get(metric, fmean(values) if values else None)
    return scores


def _cell(system: SystemResult, name: str, level: float) -> str:
    score, star, margin = system.cell(name, level=level, digits=1)
    return f"{score}{star} {margin}".rstrip()
