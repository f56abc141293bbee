import subprocess
import sys

import pytest

HEAVY = {"torch", "torchvision", "transformers", "timm", "accelerate", "numba", "stanza"}


def packages_imported(folder, *arguments):
    command = [sys.executable, "-X", "importtime", *arguments]
    log = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=True).stderr
    packages = {line.rpartition("|")[2].strip().partition(".")[0] for line in log.splitlines()}
    assert "storyctl" in packages
    return packages


@pytest.mark.parametrize("command", ["--help", "--version", "extract --help", "plugins"])
def test_light_commands_import_neither_torch_nor_numpy(tmp_path, command):
    imported = packages_imported(tmp_path, "-m", "storyctl", *command.split())
    assert not imported & {*HEAVY, "numpy"}


def test_the_api_offers_readers_and_encoders_without_torch(tmp_path):
    code = "from storyctl.api import Encoder, PluginSpec, Reader, hookimpl, open_photo"
    assert not packages_imported(tmp_path, "-c", code) & HEAVY
