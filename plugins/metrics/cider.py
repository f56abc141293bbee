"""CIDEr-D, with document frequencies from the scored items or from another reference file."""

from pathlib import Path

from storyctl.api import Corpus, Metric, Options
from storyctl.contracts.metric import Floats
from storyctl.scoring.cider import cider_scores, require_documents
from storyctl.scoring.ngrams import NgramTable, ngrams_of
from storyctl.scoring.protocols import PROTOCOLS
from storyctl.scoring.reference_set import ReferenceSet
from storyctl.workflows.scoring_inputs import open_references


class CiderOptions(Options):
    frequencies: Path | None = None


class Cider(Metric):
    Options = CiderOptions
    options: CiderOptions

    def __init__(self, options: CiderOptions | None = None) -> None:
        super().__init__(options)
        path = self.options.frequencies
        self._file = open_references(path) if path else None
        self._digest: str | None = None

    def statistics(self, corpus: Corpus) -> Floats:
        if self._file is None:
            require_documents(corpus.references)
            return cider_scores(ngrams_of(corpus))
        protocol = PROTOCOLS[corpus.protocol]
        larger = ReferenceSet(self._file.stories, protocol, verbatim=corpus.verbatim)
        documents = larger.documents(larger.targets)
        require_documents(documents)
        self._digest = larger.digest(larger.targets)
        table = NgramTable(
            corpus.predictions + [""] * len(documents), corpus.references + documents
        )
        return cider_scores(table, documents_from=len(corpus.items))[: len(corpus.items)]

    def signature(self, corpus: Corpus) -> dict[str, object]:
        return {"frequencies": self._digest} if self._digest else {}
