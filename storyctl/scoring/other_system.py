"""A further file of predictions, which a metric can set beside those that it scores."""

from pathlib import Path

from storyctl.errors import StoryctlError, counted, name_some
from storyctl.records import Story
from storyctl.scoring.corpus import Corpus
from storyctl.scoring.inputs import open_predictions
from storyctl.scoring.matching import match
from storyctl.scoring.protocols import PROTOCOLS
from storyctl.scoring.reference_set import ReferenceSet


class OtherSystem:
    """The predictions in any file that `score` takes. The file is read at once."""

    def __init__(self, path: Path) -> None:
        self._file = open_predictions(path)

    def beside(self, corpus: Corpus) -> list[Story]:
        """Its story for each item of a corpus of whole stories, chosen as `score` would choose."""
        humans = dict.fromkeys(p.story for item in corpus.items for p in item.references)
        references = ReferenceSet(humans, PROTOCOLS[corpus.protocol], verbatim=corpus.verbatim)
        matched = match(self._file, references, lambda story: story).stories
        by_human = {
            passage.story: story
            for name, story in matched.items()
            for passage in references.targets[name].references
        }
        if absent := [item.id for item in corpus.items if item.references[0].story not in by_human]:
            raise StoryctlError(
                f"{self._file.name} has no story for {counted(len(absent), 'item')}: "
                f"{name_some(absent)}.",
                hint="Name a system that tells all the stories that are scored.",
            )
        return [by_human[item.references[0].story] for item in corpus.items]
