"""A disk that fills at any write leaves a workspace on which the same command carries on."""

import errno
import os
import random
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from storyctl.files import atomic
from storyctl.training import train
from support.toys import log_events, write_workspace

TRAIN = "train --reward cider --steps 3 --run run --set search.max_length=6 --set rl.max_length=6"


def results():
    """What a workspace has computed, without the times in its log."""
    patterns = ("features/*/shards/*/*.npy", "run/checkpoints/*-best.*", "run/*.json", "preds.json")
    files = {str(file): file.read_bytes() for pattern in patterns for file in Path().glob(pattern)}
    return files, [event | {"time": 0} for event in log_events("run")]


def kind_of(path):
    """What is being written, without its stage or a temporary file's number. Folders are alike."""
    found = re.search(r"([a-z]+)\.(?:json|npy|png|safetensors)", path.name)
    return found and found[1]


def start_again():
    for folder in ("features", "run"):
        shutil.rmtree(folder)
    Path("preds.json").unlink()


@pytest.mark.parametrize("which", ["each kind", pytest.param("all", marks=pytest.mark.slow)])
def test_every_write_may_be_the_one_that_fails(tmp_path, toy_plugins, storyctl, monkeypatch, which):
    write_workspace(tmp_path)
    monkeypatch.setattr(train, "plot_curves", lambda _, path: atomic.write_text(path, "curves"))
    sync, synced, failing = atomic._sync, [], set()

    def sync_or_fail(path):
        synced.append(path)
        if len(synced) - 1 in failing:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        sync(path)

    def complete():
        failures = 0
        for command in ("extract", TRAIN):
            while (outcome := storyctl(*command.split())).status:
                assert "No space left on device" in outcome.stderr
                assert not list(Path().rglob("*.tmp"))
                failures += 1
        return failures

    monkeypatch.setattr(atomic, "_sync", sync_or_fail)
    complete()
    expected, writes = results(), len(synced)
    last_of_each_kind = {kind_of(path): place for place, path in enumerate(synced)}
    assert writes > 30 and len(last_of_each_kind) > 4
    # A write fails once, and a later one fails during the recovery.
    for place in range(writes) if which == "all" else last_of_each_kind.values():
        start_again()
        synced, failing = [], {place, place + random.Random(place).randrange(1, writes)}
        assert complete() >= 1
        assert results() == expected, place


@pytest.mark.slow
@pytest.mark.skipif(sys.platform == "win32", reason="needs a limit on the size of files")
def test_a_write_that_the_kernel_cuts_short_loses_nothing(workspace, storyctl):
    import resource

    storyctl(*TRAIN.split())
    expected = results()
    size = Path("run/checkpoints/mle-last.safetensors").stat().st_size
    shutil.rmtree("run")
    Path("preds.json").unlink()
    done = subprocess.run(
        [sys.executable, "-m", "storyctl", *TRAIN.split()],
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (size // 2, size // 2)),
        capture_output=True,
        text=True,
    )
    assert done.returncode == 1 and "Cannot write run/checkpoints/mle-last" in done.stderr
    assert "Traceback" not in done.stderr
    assert "Resuming from step 0" in storyctl(*TRAIN.split()).stderr
    assert results() == expected


def test_half_a_line_in_the_log_is_dropped_on_resuming(workspace, storyctl):
    storyctl("train", "--run", "run", "--steps", 2)
    with Path("run/log.jsonl").open("a") as log:
        log.write('{"event": "trai')
    assert storyctl("train", "--run", "run", "--steps", 3).status == 0
    assert log_events("run")[-1]["step"] == 3
