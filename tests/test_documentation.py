"""What the README and the manual tell people to type must work."""

import os
import re
import shutil
import subprocess
import sysconfig
from pathlib import Path

import pytest

from storyctl import registry

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def code_blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text("utf-8"), re.M | re.S)


def test_the_readmes_first_command_goes_from_photos_to_a_story(tmp_path, hub_model, own_cache):
    hub_model("timm/resnet18.a1_in1k")
    hub_model("google-bert/bert-base-uncased")
    made = shutil.ignore_patterns("features", "runs", "preds.json")
    shutil.copytree(ROOT / "examples", tmp_path / "examples", ignore=made)
    shutil.copy(ROOT / "pyproject.toml", tmp_path)
    # This environment stands in for the one that the script would install.
    (venv := tmp_path / "venv").mkdir()
    (venv / "bin").symlink_to(sysconfig.get_path("scripts"))
    shutil.copy(ROOT / "pyproject.toml", venv / "installed-from.toml")
    command = code_blocks(ROOT / "README.md", "sh")[0].splitlines()[0]
    done = subprocess.run(
        ["bash", "-c", command],
        cwd=tmp_path,
        env=os.environ | {"STORYCTL_VENV": str(venv)},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    assert "rl: 12 steps" in done.stdout and "CIDEr" in done.stdout
    assert re.search(r"^coffee\.jpg +\w+( \S+){4}", done.stdout, re.M)


def test_the_example_plugin_works_as_written(tmp_path, monkeypatch, storyctl):
    for code in code_blocks(ROOT / "docs" / "plugins.md", "python"):
        (tmp_path / code.split()[1]).write_text(code)
    (record := tmp_path / "brevity-1.0.dist-info").mkdir()
    (record / "METADATA").write_text("Metadata-Version: 2.1\nName: brevity\nVersion: 1.0\n")
    (record / "entry_points.txt").write_text("[storyctl]\nbrevity = brevity_hooks\n")
    Path("texts.json").write_text('{"1": "we left . we came home very late ."}')
    monkeypatch.syspath_prepend(tmp_path)
    registry.discover.cache_clear()
    try:
        flags = ["--metric", "brevity", "--set", "metric.brevity.most=3", "--json"]
        outcome = storyctl("score", "texts.json", "--references", "texts.json", *flags)
    finally:
        registry.discover.cache_clear()
    assert outcome.json["scores"] == {"brevity": 50}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    broken = []
    for name, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        target = page.parent / name if name else page
        text = target.read_text("utf-8") if target.is_file() else ""
        titles = (re.sub(r"[^\w -]", "", title) for title in re.findall(r"^#+ (.*)", text, re.M))
        anchors = {"", *(title.lower().replace(" ", "-") for title in titles)}
        if not target.exists() or anchor not in anchors:
            broken.append(f"{name}#{anchor}")
    assert broken == []
