"""The first release's own code, out of git's history, as the judge of today's."""

import io
import json
import os
import subprocess
import sys
import tarfile
import tomllib
from contextlib import chdir
from pathlib import Path

import pytest
from safetensors.numpy import load_file

from releases import first_release_script as script
from support.toys import write_workspace

ROOT = Path(__file__).parents[2]
FIRST_RELEASE = "a0e1429"


def install_first_release(site):
    parts = ["storyctl", "plugins", "pyproject.toml"]
    archive = subprocess.run(
        ["git", "-C", ROOT, "archive", FIRST_RELEASE, *parts], capture_output=True
    )
    if archive.returncode:
        pytest.skip("this copy has no git history to take the first release from")
    with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as files:
        files.extractall(site, filter="data")
    (site / "plugins").rename(site / "storyctl_plugins")
    points = tomllib.loads((site / "pyproject.toml").read_text())["project"]["entry-points"]
    (record := site / "storyctl-0.1.0.dist-info").mkdir()
    (record / "METADATA").write_text("Metadata-Version: 2.1\nName: storyctl\nVersion: 0.1.0\n")
    lines = (f"{name} = {target}" for name, target in points["storyctl"].items())
    (record / "entry_points.txt").write_text("\n".join(["[storyctl]", *lines]))
    return site


def run_script(workspace, vlm, *paths):
    write_workspace(workspace)
    path = os.pathsep.join(map(str, [*paths, ROOT / "tests"]))
    done = subprocess.run(
        [sys.executable, script.__file__, vlm],
        cwd=workspace,
        env=os.environ | {"PYTHONPATH": path},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout.replace(str(workspace), "WORKSPACE"))


def test_its_commands_give_the_same_results_and_its_runs_go_on(tmp_path, tiny_vlm):
    pytest.importorskip("transformers", minversion="5.27.1")  # The first release's own floor.
    site = install_first_release(tmp_path / "site")
    old, new = run_script(tmp_path / "old", tiny_vlm, site), run_script(tmp_path / "new", tiny_vlm)
    # Predictions now name their generator too, which also shows that two programs have run.
    assert (
        "generator" not in old["pretrained"][1] and new["pretrained"][1].pop("generator") == "vlm"
    )
    assert "checks" not in old["score"] and "checks" in new["score"]
    del new["score"]["checks"]
    assert new == old

    with chdir(tmp_path / "old"):
        assert script.storyctl("extract")["encoded"] == 0
        for flags in script.TRAININGS:
            again = script.storyctl(f"train {flags} {script.SHORT}")
            assert again["was_finished"] and again["run"] == old[flags][0]["run"]
        script.storyctl(f"{script.RESUMED.replace('resumed', 'unfinished')}4")
        unbroken, resumed = (
            {
                k: v.tolist()
                for k, v in load_file(f"runs/{run}/checkpoints/rl-last.safetensors").items()
            }
            for run in ("resumed", "unfinished")
        )
    assert resumed == unbroken
