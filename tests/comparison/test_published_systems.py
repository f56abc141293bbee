"""The manual's table of published systems is what its command prints."""

import shlex
from pathlib import Path

from manual.pages import ROOT, code_blocks

PAGE = ROOT / "docs" / "comparing.md"


def test_the_table_of_published_systems_is_the_commands_output(storyctl, real_data):
    for name in ("predictions", "released", "test.story-in-sequence.json"):
        Path(name).symlink_to(real_data / "vist-text" / name)
    [quoted], [command] = code_blocks(PAGE, "csv"), code_blocks(PAGE, "text")
    Path("papers.csv").write_text(quoted)
    outcome = storyctl(*shlex.split(command.replace("\\\n", ""))[1:])
    assert outcome.status == 0, outcome.stderr
    table, *_, signature = outcome.stdout.split("\n\n")
    assert table.count("\n") == 12 and table in PAGE.read_text("utf-8")
    assert signature.partition("|storyctl:")[0] in PAGE.read_text("utf-8")
