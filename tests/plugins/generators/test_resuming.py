import json
import random
import subprocess
import sys
import threading
from collections import Counter

import pytest

from storyctl_plugins.generators.vlm import VlmGenerator
from support.described import change_lines

STORIES, AT_ONCE = 300, 4


@pytest.mark.slow
def test_five_kills_give_the_unbroken_file_and_only_lose_what_was_under_way(server, workspace):
    records = [
        {"id": n, "split": "test", "photos": [f"{n}a", f"{n}b"], "descriptions": [f"A {n}.", "B."]}
        for n in range(STORIES)
    ]
    (workspace / "many.jsonl").write_text("\n".join(map(json.dumps, records)))
    flags = f"sample --data many.jsonl --mode describe --temperature 0.7 --endpoint {server.url}"
    command = [
        sys.executable,
        "-m",
        "storyctl",
        *flags.split(),
        f"--set=generator.concurrency={AT_ONCE}",
    ]
    subprocess.run([*command, "--output", "whole.json"], check=True, capture_output=True)
    server.bodies.clear()
    for moment in sorted(random.Random(0).sample(range(1, STORIES - 50), 5)):
        reached = threading.Event()
        server.answer = lambda _, at=moment, event=reached: len(server.bodies) >= at and event.set()
        with subprocess.Popen(
            [*command, "--output", "killed.json"], stderr=subprocess.DEVNULL
        ) as job:
            assert reached.wait(120)
            job.kill()
        assert not (workspace / "killed.json").exists()
    subprocess.run([*command, "--output", "killed.json"], check=True, capture_output=True)
    assert (workspace / "killed.json").read_bytes() == (workspace / "whole.json").read_bytes()
    assert len(server.bodies) <= STORIES + 5 * (AT_ONCE + 1)
    assert not list(workspace.glob("*.partial"))


def test_a_local_model_goes_on_after_a_failure_and_a_torn_line(
    storyctl, workspace, tiny_vlm, monkeypatch
):
    flags = [
        "sample",
        "--model",
        tiny_vlm,
        "--max-length=3",
        "--temperature=1",
        "--set=search.batch_size=3",
    ]
    assert storyctl(*flags, "--output=whole.json").status == 0
    written, generate = Counter(), VlmGenerator.generate

    def failing(self, requests, search):
        if len(written) == 6 and not (workspace / "failed").exists():
            (workspace / "failed").touch()
            raise RuntimeError("the device fell over")
        written.update(request.id for request in requests)
        return generate(self, requests, search)

    monkeypatch.setattr(VlmGenerator, "generate", failing)
    assert storyctl(*flags, "--output=out.json").status == 1
    with (workspace / "out.json.partial").open("a") as journal:
        journal.write('\n{"format": "storyctl-jou')
    assert "Resuming" in storyctl(*flags, "--output=out.json").stderr
    assert (workspace / "out.json").read_bytes() == (workspace / "whole.json").read_bytes()
    assert list(written.values()) == [1] * 12


@pytest.mark.parametrize("change", ["prompt", "description"])
def test_what_was_kept_is_not_used_for_another_request(ask, server, workspace, change):
    faults = iter([400])
    server.answer = lambda body: next(faults, None)
    assert ask("--mode=describe", "--output=out.json").status == 1
    if change == "description":
        change_lines(
            workspace, lambda r: r | {"descriptions": [f"{d}!" for d in r["descriptions"]]}
        )
    assert (
        ask("--mode=describe", "--output=out.json", *["--tone=sad"] * (change == "prompt")).status
        == 0
    )
    assert len(server.bodies) == 24
