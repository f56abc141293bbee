"""storyctl where only the packages of `requirements-light.txt` can be imported."""

import json
import re
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
LINES = (ROOT / "examples" / "requirements-light.txt").read_text().splitlines()
LIGHT = {line for line in LINES if line and not line.startswith("#")}
ALL = set(tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"])
# nltk brings joblib along, and pycocoevalcap is installed with storyctl itself.
LACKING = {re.split("[>=]", line)[0] for line in ALL - LIGHT} - {"joblib", "pycocoevalcap"}
ABSENT = [{"pot": "ot"}.get(name, name.replace("-", "_")) for name in LACKING]
WITHOUT_THEM = f"""
from importlib.machinery import PathFinder
find = PathFinder.find_spec
PathFinder.find_spec = lambda name, *rest: None if name in {ABSENT} else find(name, *rest)
from storyctl.commands.main import main
main()
"""
TEXTS = {"1": "we went to the beach . it was fun .", "2": "the dog ran home . it slept ."}


@pytest.fixture
def light(tmp_path):
    (tmp_path / "a.json").write_text(json.dumps(TEXTS))
    (tmp_path / "b.json").write_text(json.dumps(dict.fromkeys(TEXTS, "we had a great time .")))
    (tmp_path / "refs.json").write_text(json.dumps({k: [v, "a day ."] for k, v in TEXTS.items()}))

    def run(line):
        command = [sys.executable, "-c", WITHOUT_THEM, *line.split()]
        return subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)

    return run


def test_the_light_list_has_the_floors_of_the_whole_one_and_no_torch():
    assert LIGHT < ALL and "torch" in ABSENT


@pytest.mark.parametrize(
    "line",
    [
        "score a.json --metric default --metric diagnostics --metric rovist-nr",
        "compare a.json b.json --html page.html --control fixed",
    ],
)
def test_scoring_and_comparing_need_nothing_else(light, line):
    done = light(f"{line} --references refs.json --protocol vist-album")
    assert done.returncode == 0 and "100.0" in done.stdout, done.stderr


@pytest.mark.parametrize(
    "line",
    [
        "train",
        "extract",
        "score a.json --references refs.json --protocol coco --metric bertscore",
        "compare a.json b.json --references refs.json --protocol coco --plot plot.png",
    ],
)
def test_a_command_that_lacks_a_package_names_the_install_line(light, line, tmp_path):
    (tmp_path / "data").symlink_to(ROOT / "examples" / "workspace" / "data")
    done = light(line)
    said = " ".join(done.stderr.split())
    assert done.returncode == 1 and "Traceback" not in said
    assert "which is not installed" in said and "`pip install .`" in said
