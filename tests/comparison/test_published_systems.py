"""The benchmarks' table of published systems is what its command prints."""

import shlex
from pathlib import Path

from manual.pages import ROOT, code_blocks, commands

PAGE = ROOT / "benchmarks" / "README.md"
COPIES = {
    **{name: f"predictions/{name}" for name in ("arel.json", "arel-xe.json")},
    **{f"{n}.json": f"released/{n}.jsonl" for n in ("kags", "tapm", "pr-vist", "snubivtt")},
    "llava.json": "predictions/llava.by-story-id.json",
    "test.story-in-sequence.json": "test.story-in-sequence.json",
}


def test_the_table_of_published_systems_is_the_commands_output(storyctl, real_data):
    for name, copy in COPIES.items():
        Path(name).symlink_to(real_data / "vist-text" / copy)
    [quoted] = code_blocks(PAGE, "csv")
    [command] = (line for line in commands(PAGE) if "--quoted" in line)
    Path("papers.csv").write_text(quoted)
    outcome = storyctl(*shlex.split(command)[1:])
    assert outcome.status == 0, outcome.stderr
    table, *_, signature = outcome.stdout.split("\n\n")
    assert table.count("\n") == 12 and table in PAGE.read_text("utf-8")
    assert signature.partition("|storyctl:")[0] in PAGE.read_text("utf-8")
