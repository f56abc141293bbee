import gc
import json
import os
import shutil
import sys
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import pytest
from hypothesis import settings

from storyctl import registry
from storyctl.api import StoryctlError, cache_folder
from storyctl.commands.main import run

pytest_plugins = [
    f"fixtures.{name}" for name in ("features", "paragraphs", "rewards", "runs", "scoring")
]

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")

# As in the `storyctl` command: imports make millions of objects, which need no frequent scans.
gc.set_threshold(50_000)

NEEDING_MORE_THAN_PYTHON = {"browser", "hub_model", "real_data", "real_java"}
MODULE_COUNT = pytest.StashKey[int]()


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """A test is slow if it uses a browser, a model from the hub, real data or Java."""
    for item in items:
        if NEEDING_MORE_THAN_PYTHON.intersection(item.fixturenames):
            item.add_marker("slow")


def pytest_runtest_setup(item):
    """Hide what was just imported from the collector, which each stage of training calls."""
    if len(sys.modules) > item.config.stash.get(MODULE_COUNT, 0):
        item.config.stash[MODULE_COUNT] = len(sys.modules)
        gc.collect()
        gc.freeze()


@pytest.fixture(scope="session", autouse=True)
def stanza_offline(tmp_path_factory):
    """No test depends on whether stanza's models are installed, or asks their server."""
    folder = tmp_path_factory.mktemp("no-stanza")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("STANZA_RESOURCES_DIR", str(folder))
        patch.setenv("STANZA_RESOURCES_URL", folder.as_uri())
        yield


@pytest.fixture(autouse=True)
def no_plugin_files_left():
    """A command that runs in this process leaves its --plugin files registered."""
    yield
    registry.use_files(())


@pytest.fixture
def own_cache(tmp_path_factory, monkeypatch):
    """A cache that is empty but for METEOR's code and tables, which take long to make."""
    cache, usual = tmp_path_factory.mktemp("cache"), cache_folder().absolute() / "meteor"
    with suppress(OSError):
        usual.mkdir(parents=True, exist_ok=True)
        (cache / "meteor").symlink_to(usual, target_is_directory=True)
    monkeypatch.setenv("STORYCTL_CACHE", str(cache))
    return cache


@pytest.fixture(scope="session")
def real_data():
    """The folder of real datasets, which are not ours to ship."""
    folder = os.environ.get("STORYCTL_TEST_DATA")
    if not folder:
        pytest.skip("set STORYCTL_TEST_DATA to the folder of real datasets")
    return Path(folder).resolve()


@pytest.fixture(scope="session")
def real_java():
    if not shutil.which("java"):
        pytest.skip("install Java to compare with the reference scorers")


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
    from support.tiny_models import save_tiny_vlm

    return save_tiny_vlm(tmp_path_factory.mktemp("tiny-vlm"))


@pytest.fixture(scope="session")
def tiny_lm(tmp_path_factory):
    from support.tiny_models import save_tiny_lm

    return save_tiny_lm(tmp_path_factory.mktemp("tiny-lm"))


@pytest.fixture(scope="session")
def tiny_narrator_run(tmp_path_factory, tiny_lm):
    from storyctl.api import train
    from support.described import write_described

    write_described(folder := tmp_path_factory.mktemp("narrator"))
    settings = {"search.max_length": 6, "search.min_length": 2}
    return train(
        decoder="narrator", model=str(tiny_lm), steps=1, set=settings, workspace=folder
    ).run


@pytest.fixture
def tiny_storyteller(tiny_narrator_run, monkeypatch):
    """A random narrator in place of those that ship."""
    for name in ("RUN", "VIST_RUN"):
        monkeypatch.setattr(f"storyctl_plugins.generators.storyteller.{name}", tiny_narrator_run)


@pytest.fixture(scope="session")
def tiny_clip(tmp_path_factory):
    from support.tiny_models import save_tiny_clip

    return save_tiny_clip(tmp_path_factory.mktemp("tiny-clip"))


@pytest.fixture(scope="session")
def tiny_berts(tmp_path_factory):
    from support.tiny_models import save_tiny_berts

    return save_tiny_berts(tmp_path_factory.mktemp("berts"))


@pytest.fixture
def server():
    """A mock chat server on this machine."""
    from support.mock_server import MockServer

    with MockServer() as mock:
        yield mock
        mock.shutdown()


@pytest.fixture(scope="session")
def browser():
    """The Chromium on PATH, or at STORYCTL_TEST_BROWSER, headless."""
    from playwright.sync_api import sync_playwright

    names = (
        os.environ.get("STORYCTL_TEST_BROWSER", "chromium"),
        "chromium-browser",
        "google-chrome",
    )
    if not (program := next(filter(None, map(shutil.which, names)), None)):
        pytest.skip("install Chromium to test the pages")
    with sync_playwright() as playwright:
        launched = playwright.chromium.launch(executable_path=program, args=["--disable-quic"])
        yield launched
        launched.close()


@pytest.fixture
def page(browser):
    """A tab that fails the test if a page asks the network for anything, or has a script error."""
    faults = []
    with browser.new_context(offline=True) as context:
        tab = context.new_page()
        tab.on("pageerror", faults.append)
        tab.on("dialog", lambda dialog: (faults.append(dialog.message), dialog.dismiss()))
        tab.on("request", lambda asked: asked.url.startswith("http") and faults.append(asked.url))
        yield tab
    assert faults == []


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
