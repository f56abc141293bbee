"""The demo, the Slurm example, shell completion and the links."""

import os
import re
import shutil
import subprocess
import sysconfig

import pytest

from manual.pages import PAGES, ROOT, commands
from support.toys import free_port, write_workspace


def test_the_readmes_demo_goes_from_photos_to_a_story(tmp_path, hub_model, own_cache):
    hub_model("timm/resnet18.a1_in1k")
    hub_model("google-bert/bert-base-uncased")
    made = shutil.ignore_patterns("features", "runs", "preds.json")
    shutil.copytree(ROOT / "examples", tmp_path / "examples", ignore=made)
    shutil.copy(ROOT / "pyproject.toml", tmp_path)
    # This environment stands in for the one that the script would install.
    (venv := tmp_path / "venv").mkdir()
    (venv / "bin").symlink_to(sysconfig.get_path("scripts"))
    shutil.copy(ROOT / "pyproject.toml", venv / "installed-from.toml")
    [command] = (line for line in commands(ROOT / "README.md") if "demo.sh" in line)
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


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    # A link inside backticks is an example.
    broken, prose = [], re.sub(r"`[^`\n]*`", "", page.read_text("utf-8"))
    for name, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / name if name else page
        text = target.read_text("utf-8") if target.is_file() and target.suffix == ".md" else ""
        titles = (re.sub(r"[^\w -]", "", title) for title in re.findall(r"^#+ (.*)", text, re.M))
        anchors = {"", *(title.lower().replace(" ", "-") for title in titles)}
        if not target.exists() or anchor not in anchors:
            broken.append(f"{name}#{anchor}")
    assert broken == []


def test_the_slurm_example_runs_on_a_stand_in_for_slurm(tmp_path, hub_model, tiny_berts):
    hub_model("timm/resnet18.a1_in1k")
    write_workspace(tmp_path)
    (tmp_path / "storyctl.toml").write_text(
        '[encoder]\nbackbone = "resnet18"\n[train]\nsteps = 2\n'
        "[decoder]\nhidden = 8\n[search]\nmax_length = 6\n[rl]\nmax_length = 6\n"
        "[reward.relevance]\ntagger = 'textblob'\n"
        f"[reward.coherence]\nmodel = '{tiny_berts / 'headed'}'\n"
    )
    (programs := tmp_path / "bin").mkdir()
    srun = '[ "$1" = --cpus-per-task=2 ] && shift && exec "$@"'
    for name, body in {"srun": srun, "scontrol": "echo 127.0.0.1"}.items():
        (programs / name).write_text(f"#!/bin/sh\n{body}\n")
        (programs / name).chmod(0o755)
    job = {
        "PATH": os.pathsep.join([str(programs), sysconfig.get_path("scripts"), os.environ["PATH"]]),
        "SLURM_JOB_ID": "1",
        "SLURM_CPUS_PER_TASK": "2",
        "SLURM_JOB_NODELIST": "here",
        "SLURM_JOB_NUM_NODES": "1",
        "SLURM_GPUS_PER_NODE": "2",
        "PORT": free_port(),
        "PET_LOCAL_ADDR": "127.0.0.1",
        "CUDA_VISIBLE_DEVICES": "",
    }
    done = subprocess.run(
        ["bash", ROOT / "examples" / "slurm.sbatch"],
        cwd=tmp_path,
        env=os.environ | job,
        capture_output=True,
        text=True,
        timeout=900,
    )
    assert done.returncode == 0, done.stderr
    assert done.stderr.count("Processes: 2") == 3 and (tmp_path / "test.json").exists()


def test_the_shell_completes_commands_and_flags(storyctl, monkeypatch):
    monkeypatch.setenv("_STORYCTL_COMPLETE", "complete_bash")
    for words, completion in (("storyctl tr", "train"), ("storyctl train --fus", "--fusion")):
        monkeypatch.setenv("COMP_WORDS", words)
        monkeypatch.setenv("COMP_CWORD", str(words.count(" ")))
        assert storyctl().stdout.split() == [completion]
