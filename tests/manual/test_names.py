"""What the manual shows is a promise, so each flag, setting and Python name in its text exists."""

import builtins
import re

import pytest
from make_reference import PAGE, meanings, option_classes, reference
from typer.main import get_command

from manual.pages import PAGES, ROOT
from storyctl.commands.main import make_app
from storyctl.config import SECTIONS
from support import surface

MANUAL = [page for page in PAGES if page.name != "CHANGELOG.md"]
COMMAND = get_command(make_app())
SETTING = re.compile(rf"(?<![\w./-])(?:{'|'.join(SECTIONS)})(?:\.[a-z][\w-]*)+(?![\w./*])")
FILE = re.compile(r"\.(?:py|json|jsonl|toml|csv|txt|npy|md)$")
# These look like settings, and are the hashes that `runs show` prints.
HASHES = {"data.stories", "data.notes", "data.photos", "encoder.fingerprint", "train.from"}


def code_in(text):
    """What stands between backticks, outside the blocks of code."""
    prose = re.sub(r"^```.*?^```", "", text, flags=re.M | re.S)
    return [code for _, code in re.findall(r"(`+)(.+?)\1", prose, re.S)]


def flags_in(text):
    ours = {"storyctl", *COMMAND.commands}
    lines = (code for code in code_in(text) if code.startswith("--") or code.split(" ")[0] in ours)
    return {flag for line in lines for flag in re.findall(r"(?<!\S)--[a-z][a-z-]*", line)}


def settings_in(text):
    """Dotted keys, and the first column of each table that is headed "... under `section`"."""
    found = {key for code in code_in(text) for key in SETTING.findall(code)}
    for section, rows in re.findall(r"^\|[^|]* under `([\w.-]+)` \|.*\n((?:\|.*\n)+)", text, re.M):
        cells = (row.split("|")[1] for row in rows.splitlines())
        found |= {f"{section}.{key}" for cell in cells for key in code_in(cell)}
    return {key for key in found - HASHES if not FILE.search(key)}


def python_names_in(text):
    """What a page about Python imports, and its words of code that can only be Python's."""
    imports = re.findall(r"^from storyctl\.(?:api|testing) import (.+)", text, re.M)
    found = {name for line in imports for name in line.split(", ")}
    if "`storyctl.api`" in text:
        codes = (code.partition("(")[0] for code in code_in(text) if not FILE.search(code))
        words = (word for code in codes for word in code.split("."))
        found |= {word for word in words if re.fullmatch(r"[A-Z][a-z]\w+|[a-z]+_\w*", word)}
    return found


@pytest.fixture(scope="module")
def missing_from():
    scripts = (file for top in ("benchmarks", "examples") for file in (ROOT / top).rglob("*.py"))
    of_scripts = {
        f for file in scripts for f in re.findall(r'"(--[\w-]+)"', file.read_text("utf-8"))
    }
    flags, settings = surface.flags(COMMAND) | of_scripts, surface.settings()
    keys = {key.rpartition(".")[2] for key in settings}
    names = surface.python_names() | keys | {"storyctl_plugins", "Path", *vars(builtins)}

    def is_known(key):
        """It may name a whole table, or a key of a table that a setting holds."""
        return any(f"{key}.".startswith(f"{s}.") or s.startswith(f"{key}.") for s in settings)

    return lambda text: {
        *(flags_in(text) - flags),
        *(key for key in settings_in(text) if not is_known(key)),
        *(python_names_in(text) - names),
    }


@pytest.mark.parametrize("page", MANUAL, ids=lambda page: page.name)
def test_all_that_a_page_names_exists(missing_from, page):
    assert missing_from(page.read_text("utf-8")) == set()


def test_a_name_that_has_gone_would_be_found(missing_from):
    text = (
        "Give `sample --beam 3 --width 3`, or `search.beam=3` and `search.width=3`.\n\n"
        "| Setting under `mle` | Meaning |\n|---|---|\n| `rate`, `speed` | `other` |\n\n"
        "`storyctl.api` has `Reward.values`, `Prize`, `words_of(text)` and `letters_of(text)`.\n\n"
        "```python\nfrom storyctl.api import score, mark\n```\n"
    )
    gone = {"--width", "search.width", "mle.speed", "Prize", "letters_of", "mark"}
    assert missing_from(text) == gone


def test_the_reference_is_current_and_whole():
    text = PAGE.read_text("utf-8")
    assert text == reference(), "Run `python docs/make_reference.py`."
    absent = {name for name in surface.flags(COMMAND) - flags_in(text) if name.startswith("--")}
    assert absent == {"--show-completion"}
    assert {
        f"{s}.{key}" for _, s, cls in option_classes() for key in cls.model_fields
    } <= settings_in(text)


def test_every_setting_has_a_meaning():
    unexplained = {
        f"{section}.{key}"
        for _, section, cls in option_classes()
        for key in cls.model_fields
        if not meanings(cls)[key].endswith(".")
    }
    assert unexplained == set(), "Write a sentence as a docstring under the field."
