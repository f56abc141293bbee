import os
from pathlib import Path

import pytest

from models.toys import write_workspace
from storyctl import registry

_PLUGIN = """
from storyctl.api import PluginSpec, hookimpl

@hookimpl
def storyctl_encoders():
    return [PluginSpec("colour", "The mean colour", "models.toys:ColourEncoder")]

@hookimpl
def storyctl_decoders():
    return [PluginSpec("tiny-transformer", "A random GPT-2", "models.toys:TinyTransformer")]
"""


@pytest.fixture
def toy_plugins(tmp_path_factory, monkeypatch):
    """Install the toys through a real entry point, for this process and for its children."""
    site = tmp_path_factory.mktemp("site")
    (site / "storyctl_toys.py").write_text(_PLUGIN)
    record = site / "storyctl_toys-1.0.dist-info"
    record.mkdir()
    (record / "METADATA").write_text("Metadata-Version: 2.1\nName: storyctl-toys\nVersion: 1.0\n")
    (record / "entry_points.txt").write_text("[storyctl]\ntoys = storyctl_toys\n")
    monkeypatch.syspath_prepend(site)
    monkeypatch.setenv("PYTHONPATH", f"{site}{os.pathsep}{Path(__file__).parents[1]}", os.pathsep)
    registry.discover.cache_clear()
    yield
    registry.discover.cache_clear()


@pytest.fixture
def workspace(tmp_path, toy_plugins, storyctl):
    """The toy dataset, with its features extracted."""
    write_workspace(tmp_path)
    assert storyctl("extract").status == 0
    return tmp_path


@pytest.fixture
def trained(workspace, storyctl):
    outcome = storyctl("train", "--run", "runs/toy", "--steps", 100)
    assert outcome.status == 0, outcome.stderr
    return workspace / "runs" / "toy"
