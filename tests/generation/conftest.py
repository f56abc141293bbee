import pytest

from storyctl import registry
from support.described import GENERATORS, write_described


@pytest.fixture(autouse=True)
def workspace(tmp_path, own_cache, storyctl, monkeypatch):
    """Described stories with their photos, and the toy generators."""
    write_described(tmp_path, photos=True)
    (tmp_path / "toys.py").write_text(GENERATORS)
    monkeypatch.setenv("STORYCTL_PLUGINS", str(tmp_path / "toys.py"))
    registry.discover.cache_clear()
    yield tmp_path
    registry.discover.cache_clear()
