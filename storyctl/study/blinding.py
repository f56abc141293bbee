"""Stories as raters see them: all in one form, so that only what they say tells them apart."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from random import Random

from storyctl.errors import name_some
from storyctl.reporting import note
from storyctl.text.preparation import tidy
from storyctl.text.vist import as_prose

# The lists are long, since a name that kept coming back would be a placeholder again.
_NAMES = {
    "male": "Adam Alan Andrew Ben Bob Brad Brian Carl Charlie Chris Dan David Eric Fred Gary "
    "George Greg Henry Ian Jake James Jason Jeff Jim Joe John Kevin Larry Luke Matt Mike Paul "
    "Peter Ryan Sam Scott Steve Ted Tim Tom",
    "female": "Alice Amanda Amy Anna Becky Beth Carla Cindy Claire Diane Ellen Emily Emma Helen "
    "Jane Jenny Jessica Jill Julie Karen Kate Kelly Laura Linda Lisa Lucy Maria Mary Megan Molly "
    "Nancy Nicole Paula Rachel Rebecca Sally Sandra Sarah Susan Tina",
    "location": "Albany Ashland Bristol Burlington Clayton Dayton Dover Fairview Georgetown "
    "Greenville Kingston Lexington Milford Newport Oxford Richmond Salem Springfield Winchester",
    "organization": "Brookfield Crestwood Eastgate Fairmont Glenwood Hillcrest Kingsley Lakewood "
    "Maplewood Northgate Oakridge Parkview Ridgeway Stonebridge Westbrook Woodside",
}
_KINDS = "|".join(_NAMES)
# A full name was replaced word by word, so a run of one placeholder stands for one name.
_PLACEHOLDER = re.compile(rf"(\[ ?({_KINDS}) ?([0-9]{{0,2}}) ?\])(?: \1)*", re.IGNORECASE)
# VIST's own texts have two kinds without brackets: `we drove to location location .`
_BARE = re.compile(
    r"\b(location|organization)(?: \1\b)+"
    r"|(?:(?<=\bin )|(?<=\bto )|(?<=\bat )|(?<=\bfrom ))(location|organization)\b"
)
# In texts that are known to be anonymised, the two words are nearly always placeholders.
_ANY_BARE = re.compile(
    r"(?<!\[)(?<!\[ )\b(?:(organization)|(?<!\bthe )(?<!\ba )(?<!\bthis )(?<!\bour )(location))\b"
)
_LOCATION_BEFORE_A_WORD = re.compile(r"(?<!\[ )\blocation(?= (\w+))")
_TYPOGRAPHY = str.maketrans({"‘": "'", "’": "'", "“": '"', "”": '"', "…": "..."})
_SMALL_I = re.compile(r"(?<= )i(?=[ '])")
# `as_prose` leaves text with capitals alone, and that may be in tokens too.
_LOOSE_SPACE = re.compile(
    r" (?=(?:[.,!?;:%)]+|n't|'(?:s|m|d|ll|re|ve)|'')(?: |$))|(?:(?<=\()|(?<=``)) "
)
_TOKEN_QUOTES = re.compile("``|''")


def blind_texts(
    systems: Mapping[str, Mapping[str, Sequence[str]]], *, lower_case: bool
) -> dict[str, dict[str, str]]:
    """Each system's text for each item, from its sentences: prose, with names for placeholders.

    Where one system writes no capitals, every story is shown in lower case.
    """
    if holders := [s for s in systems if any(map(_has_placeholder, systems[s].values()))]:
        note(f"Raters see names in place of placeholders such as [male], in {name_some(holders)}.")
    prose = {
        system: {item: _prose(told, system in holders) for item, told in stories.items()}
        for system, stories in systems.items()
    }
    uncased = [system for system in systems if _is_uncased(systems[system].values())]
    if uncased and not lower_case:
        note(f"There are no capitals in {name_some(uncased)}, so all is shown in lower case.")
    if uncased or lower_case:
        return {s: {item: text.lower() for item, text in prose[s].items()} for s in systems}
    return prose


def _prose(sentences: Sequence[str], is_anonymised: bool) -> str:
    written = [text for sentence in sentences if (text := tidy(sentence).translate(_TYPOGRAPHY))]
    if len(written) > 1:
        written = [f"{text}." if text[-1].isalnum() else text for text in written]
    is_marked = _has_placeholder(written)
    marked = (_bracketed(t, is_anonymised) if is_marked or _is_lower(t) else t for t in written)
    joined = (_TOKEN_QUOTES.sub('"', _LOOSE_SPACE.sub("", as_prose(text))) for text in marked)
    parts = (_SMALL_I.sub("I", text) for text in joined)
    return _with_names(" ".join(part[:1].upper() + part[1:] for part in parts))


def _bracketed(text: str, is_anonymised: bool) -> str:
    """Put brackets round the bare placeholders."""
    text = _LOCATION_BEFORE_A_WORD.sub(_bracketed_before_a_noun, _BARE.sub(r"[\1\2]", text))
    return _ANY_BARE.sub(r"[\1\2]", text) if is_anonymised else text


def _bracketed_before_a_noun(found: re.Match[str]) -> str:
    """The word stands for a name in `the location town`, and not in `the location was fine`."""
    from textblob.en import lexicon

    return "[location]" if lexicon.get(found[1], "NN").startswith(("NN", "JJ")) else found[0]


def _has_placeholder(sentences: Sequence[str]) -> bool:
    return any(map(_PLACEHOLDER.search, sentences))


def _with_names(text: str) -> str:
    """Give each kind of placeholder one name in a story, and further names within a sentence."""
    random = Random(text)
    pools = {kind: random.sample(names.split(), 16) for kind, names in _NAMES.items()}
    uses: Counter[tuple[str, int]] = Counter()

    def name(found: re.Match[str]) -> str:
        kind = found[2].lower()
        place = kind, max(text.rfind(mark, 0, found.start()) for mark in ".!?")
        number = int(found[3]) if found[3] else uses[place]
        uses[place] += 1
        return pools[kind][number % len(pools[kind])]

    return _PLACEHOLDER.sub(name, text)


def _is_uncased(stories: Iterable[Sequence[str]]) -> bool:
    texts = [text for story in stories if (text := "".join(story))]
    return 2 * sum(map(_is_lower, texts)) > len(texts)


def _is_lower(text: str) -> bool:
    # Outputs in tokens may still hold `<UNK>`.
    return re.sub(r"<\w+>|\[\w+\]", "", text).islower()
