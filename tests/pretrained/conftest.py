import pytest

from models.toys import write_workspace
from pretrained.tiny_models import save_tiny_lm


@pytest.fixture(autouse=True)
def separate_cache(tmp_path, monkeypatch):
    monkeypatch.setattr("storyctl.nn.photo_cache.cache_folder", lambda: tmp_path / "cache")


@pytest.fixture(scope="session")
def tiny_lm(tmp_path_factory):
    return save_tiny_lm(tmp_path_factory.mktemp("tiny-lm"))


@pytest.fixture
def colours(tmp_path):
    """The toy dataset, without its settings."""
    write_workspace(tmp_path)
    (tmp_path / "storyctl.toml").unlink()
    return tmp_path / "data"
