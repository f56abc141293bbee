"""CIDEr-D, with document frequencies from the scored items or from another reference file."""

from pathlib import Path

from storyctl.api import (
    Corpus,
    Floats,
    Metric,
    NgramTable,
    Options,
    ReferenceDocuments,
    cider_scores,
    ngrams_of,
    require_documents,
)


class CiderOptions(Options):
    """CIDEr's options."""

    frequencies: Path | None = None
    """A reference file to count n-gram frequencies in. Scoring a single item needs one."""


class Cider(Metric):
    """The CIDEr-D metric: n-gram similarity to the references, with rare n-grams weighing more.

    The n-gram frequencies come from the scored items, unless `frequencies` names a file.
    """

    Options = CiderOptions
    options: CiderOptions
    higher_is_better = True
    # Only tokens. Leave this line out to be given the photos and their descriptions too.
    reads = ()

    def __init__(self, options: CiderOptions | None = None) -> None:
        super().__init__(options)
        path = self.options.frequencies
        self._file = ReferenceDocuments(path) if path else None
        self._digest: str | None = None

    def statistics(self, corpus: Corpus) -> Floats:
        if self._file is None:
            require_documents(corpus.references)
            return cider_scores(ngrams_of(corpus))
        documents, self._digest = self._file.prepared_like(corpus)
        require_documents(documents)
        table = NgramTable(
            corpus.predictions + [""] * len(documents), corpus.references + documents
        )
        return cider_scores(table, documents_from=len(corpus.items))[: len(corpus.items)]

    def signature(self, corpus: Corpus) -> dict[str, object]:
        return {"frequencies": self._digest} if self._digest else {}
