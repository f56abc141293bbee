"""BLEU, ROUGE-L and CIDEr-D from pycocoevalcap. They need no Java."""

from collections.abc import Iterable, Sequence

from storyctl.errors import StoryctlError
from storyctl.scoring.reference.installation import package_folder
from storyctl.scoring.reference.items import ReferenceScores, paired

_TextsById = dict[int, list[str]]


def bleu(hyps: Sequence[str], refs: Sequence[Sequence[str]]) -> list[ReferenceScores]:
    """BLEU-1 to BLEU-4."""
    references, hypotheses = _by_id(hyps, refs)
    from pycocoevalcap.bleu.bleu import Bleu

    corpus, per_item = Bleu(4).compute_score(references, hypotheses, verbose=0)
    return [_scores(*order) for order in zip(corpus, per_item, strict=True)]


def rouge_l(hyps: Sequence[str], refs: Sequence[Sequence[str]]) -> ReferenceScores:
    references, hypotheses = _by_id(hyps, refs)
    from pycocoevalcap.rouge.rouge import Rouge

    return _scores(*Rouge().compute_score(references, hypotheses))


def cider(hyps: Sequence[str], refs: Sequence[Sequence[str]]) -> ReferenceScores:
    """CIDEr-D, with document frequencies from `refs`."""
    references, hypotheses = _by_id(hyps, refs)
    # With one item every weight is 0, and with no words at all pycocoevalcap crashes.
    if len(references) < 2 or not any(t.strip() for texts in references.values() for t in texts):
        raise StoryctlError(
            "CIDEr is undefined for a single item, or when all references are empty.",
            hint="It takes word frequencies from the references, so score a larger set.",
        )
    from pycocoevalcap.cider.cider import Cider

    return _scores(*Cider().compute_score(references, hypotheses))


def _by_id(hyps: Sequence[str], refs: Sequence[Sequence[str]]) -> tuple[_TextsById, _TextsById]:
    package_folder()  # Explains a missing package before an import trips over it.
    items = paired(hyps, refs)
    return (
        {index: item.references for index, item in enumerate(items)},
        {index: [item.hypothesis] for index, item in enumerate(items)},
    )


def _scores(corpus: float, per_item: Iterable[float]) -> ReferenceScores:
    return ReferenceScores(float(corpus), [float(score) for score in per_item])
