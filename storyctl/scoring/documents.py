"""A further file of references, from which a metric can count document frequencies."""

from pathlib import Path

from storyctl.scoring.corpus import Corpus
from storyctl.scoring.inputs import open_references
from storyctl.scoring.protocols import PROTOCOLS
from storyctl.scoring.reference_set import ReferenceSet


class ReferenceDocuments:
    """The references in any file that `--references` takes. The file is read at once."""

    def __init__(self, path: Path) -> None:
        self._stories = open_references(path).stories

    def prepared_like(self, corpus: Corpus) -> tuple[list[list[str]], str]:
        """Each item's texts under the corpus's protocol, and a digest of them for signatures."""
        found = ReferenceSet(self._stories, PROTOCOLS[corpus.protocol], verbatim=corpus.verbatim)
        return found.documents(found.targets), found.digest(found.targets)
