"""The names of scores as papers print them."""

_TITLES = {
    name.lower(): name
    for name in (
        *("METEOR", "ROUGE-L", "CIDEr", "SPICE", "WMD", "mBLEU", "self-CIDEr", "RoViST-NR"),
        *("BERTScore", "CLIPScore", "RefCLIPScore"),
    )
} | {"judge": "Judge (model-rated)"}


def title(score: str) -> str:
    """A score's name as papers print it."""
    return score.upper() if score.startswith("bleu-") else _TITLES.get(score, score)
