import json
import os
from dataclasses import dataclass
from pathlib import Path

import pytest

from storyctl.api import StoryctlError
from storyctl.cli.main import run


@pytest.fixture(scope="session", autouse=True)
def stanza_offline(tmp_path_factory):
    """No test depends on whether stanza's models are installed, or asks their server."""
    folder = tmp_path_factory.mktemp("no-stanza")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("STANZA_RESOURCES_DIR", str(folder))
        patch.setenv("STANZA_RESOURCES_URL", folder.as_uri())
        yield


@pytest.fixture
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("STORYCTL_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture(scope="session")
def real_data():
    """The folder of real datasets, which are not ours to ship."""
    folder = os.environ.get("STORYCTL_TEST_DATA")
    if not folder:
        pytest.skip("set STORYCTL_TEST_DATA to the folder of real datasets")
    return Path(folder).resolve()


@pytest.fixture(scope="session")
def hub_model():
    """Download a real model, or skip the test where the hub cannot be reached."""
    from storyctl.files.hub import hub_file

    def fetch(name):
        try:
            hub_file(name, "model.safetensors", revision=None)
        except StoryctlError as error:
            pytest.skip(error.message)

    return fetch


@pytest.fixture(scope="session")
def tiny_vlm(tmp_path_factory):
    from pretrained.tiny_models import save_tiny_vlm

    return save_tiny_vlm(tmp_path_factory.mktemp("tiny-vlm"))


@dataclass
class Outcome:
    status: int
    stdout: str
    stderr: str

    @property
    def json(self):
        assert self.status == 0, self.stderr
        return json.loads(self.stdout)


@pytest.fixture
def storyctl(capsys, tmp_path, monkeypatch):
    """Run a command line in this process, with `tmp_path` as the workspace."""
    monkeypatch.chdir(tmp_path)

    def invoke(*arguments):
        capsys.readouterr()
        status = run([str(argument) for argument in arguments])
        return Outcome(status, *capsys.readouterr())

    return invoke
