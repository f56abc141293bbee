"""Users' text as LaTeX that prints it, and that compiles with no package."""

import re
import unicodedata

from storyctl.errors import name_some
from storyctl.reporting import warn

_GREEK = "alpha beta gamma delta epsilon zeta eta theta iota kappa lambda mu nu xi"
_MORE_GREEK = "pi rho varsigma sigma tau upsilon phi chi psi omega"
_MATHS = {
    **{chr(ord("α") + place): name for place, name in enumerate(_GREEK.split())},
    **{chr(ord("π") + place): name for place, name in enumerate(_MORE_GREEK.split())},
    "Δ": "Delta",
    "Σ": "Sigma",
    "±": "pm",
    "×": "times",
    "≤": "leq",
    "≥": "geq",
    "↑": "uparrow",
    "↓": "downarrow",
    "→": "rightarrow",
    "≈": "approx",
}
_ESCAPES = str.maketrans(
    {
        **{character: f"\\{character}" for character in "&%$#_{}"},
        **{character: f"$\\{name}$" for character, name in _MATHS.items()},
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        # After the `\\` that ends a row, either of these would be read as its argument.
        "[": "{[}",
        "*": "{*}",
    }
)
# All but what pdfLaTeX sets in its default font encoding.
_FOREIGN = re.compile("[^ -~\xa0¡£§©®°·¿À-ÏÑ-Ýß-ïñ-ýÿ-ăĆ-ďĒ-ėĚ-ĥİıŁ-ňŌ-ťŨ-űŴ-ž–—‘’“”†‡•…€]+")


def latex_text(text: str) -> str:
    """One line of text, escaped. A character that would stop pdfLaTeX is left to other engines."""
    escaped = unicodedata.normalize("NFC", text).translate(_ESCAPES)
    return _FOREIGN.sub(lambda run: rf"\ifdefined\Umathcode {run[0]}\else?\fi{{}}", escaped)


def mention_foreign_characters(latex: str) -> None:
    if found := dict.fromkeys("".join(_FOREIGN.findall(latex))):
        warn(
            f"pdfLaTeX prints ? for {name_some(found)}. "
            "Use XeLaTeX or LuaLaTeX, with a font that has them."
        )
