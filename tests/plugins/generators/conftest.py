import pytest

from support.described import write_described


@pytest.fixture(autouse=True)
def workspace(tmp_path, own_cache, storyctl, monkeypatch):
    monkeypatch.delenv("OPENAI_API_KEY", raising=False)
    write_described(tmp_path, photos=True)
    return tmp_path


@pytest.fixture
def ask(storyctl, server):
    return lambda *flags: storyctl("sample", "--endpoint", server.url, *flags)
