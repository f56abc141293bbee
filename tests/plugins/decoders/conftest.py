import pytest

from support.toys import write_workspace


@pytest.fixture(autouse=True)
def separate_cache(tmp_path, monkeypatch):
    monkeypatch.setattr("storyctl.files.cache.cache_folder", lambda: tmp_path / "cache")


@pytest.fixture
def colours(tmp_path):
    """The toy dataset, without its settings."""
    write_workspace(tmp_path)
    (tmp_path / "storyctl.toml").unlink()
    return tmp_path / "data"
