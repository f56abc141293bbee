"""Against `transformers serve`, which the test starts on this machine with a tiny random model."""

import socket
import subprocess
import sys
import time
from pathlib import Path

import pytest

from support.toys import free_port

pytest.importorskip("fastapi")

PHOTOS = ["data/red.png", "data/blue.png"]


@pytest.fixture
def url(tiny_vlm, tmp_path):
    port, log = free_port(), tmp_path / "server.log"
    program = Path(sys.executable).with_name("transformers")
    flags = ["--host", "127.0.0.1", "--port", port, "--device", "cpu", "--dtype", "float32"]
    with (
        log.open("w") as output,
        subprocess.Popen([program, "serve", tiny_vlm, *flags], stdout=output, stderr=output) as job,
    ):
        try:
            for _ in range(1500):
                assert job.poll() is None, log.read_text()
                with socket.socket() as probe:
                    if not probe.connect_ex(("127.0.0.1", int(port))):
                        break
                time.sleep(0.2)
            yield f"http://127.0.0.1:{port}/v1"
        finally:
            job.kill()


@pytest.mark.slow
def test_every_mode_writes_what_the_same_model_writes_here(storyctl, url, tiny_vlm):
    for mode in ("photo", "album", "describe"):
        flags = [*PHOTOS, "--model", tiny_vlm, "--mode", mode, "--max-length=5", "--json"]
        served = storyctl("sample", *flags, "--endpoint", url).json
        local = storyctl("sample", *flags, "--generator=transformers").json
        assert served["source"]["tokens"]["read"] > 0 and any(served["stories"][0]["sentences"])
        assert served["stories"] == local["stories"]
