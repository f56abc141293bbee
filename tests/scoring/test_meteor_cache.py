import gzip
import os
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from storyctl.errors import StoryctlError
from storyctl.scoring import java
from storyctl.scoring.meteor import native, tables
from storyctl.scoring.meteor.native import hash_words, read_cached, write_cached
from storyctl.scoring.meteor.tables import load_tables

CONTENT = bytes(range(256)) * 4096


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """METEOR's part of an empty cache."""
    native.load()  # From the usual cache, to spare a compilation.
    monkeypatch.setenv("STORYCTL_CACHE", str(tmp_path / "my cache"))
    return tmp_path / "my cache" / "meteor"


@pytest.fixture
def paraphrases(tmp_path, monkeypatch):
    """A one-entry table, in an installation with a space in its path."""
    package = tmp_path / "my packages"
    table = package / java.METEOR_PARAPHRASES
    table.parent.mkdir(parents=True)
    table.write_bytes(gzip.compress(b"0.5\na great time\nlots of fun\n"))
    shutil.copy(java.packaged(java.METEOR_JAR), package / java.METEOR_JAR)
    monkeypatch.setattr(java, "package_folder", lambda: package)
    return table


def is_whole(tables):
    return "the" in tables.function_words and np.array_equal(
        tables.paraphrases, hash_words(["lots of fun"])
    )


def test_tables_are_converted_once_and_only_the_cache_is_written(folder, paraphrases, monkeypatch):
    installed = sorted(paraphrases.parents[2].rglob("*"))
    assert is_whole(load_tables())
    monkeypatch.delattr(tables, "convert")
    assert is_whole(load_tables())
    assert len(list(folder.iterdir())) == 1
    assert sorted(paraphrases.parents[2].rglob("*")) == installed


def test_damaged_tables_are_rebuilt(folder, paraphrases, caplog):
    load_tables()
    (stored,) = folder.iterdir()
    sound = stored.read_bytes()
    stored.write_bytes(sound[:1000])
    assert is_whole(load_tables())
    assert "is damaged" in caplog.text
    assert stored.read_bytes() == sound


@pytest.mark.parametrize(
    "damage",
    [
        lambda stored: b"",
        lambda stored: bytes(4),
        lambda stored: bytes(len(stored)),
        lambda stored: stored[:-1],
        lambda stored: stored + b"\n",
        lambda stored: stored[:5000] + bytes([stored[5000] ^ 1]) + stored[5001:],
    ],
    ids=["empty", "no-content", "zeroed", "cut", "grown", "one-bit"],
)
def test_damaged_bytes_are_never_handed_out(folder, caplog, damage):
    write_cached("entry", memoryview(CONTENT))
    (folder / "entry").write_bytes(damage((folder / "entry").read_bytes()))
    assert read_cached("entry") is None
    assert f"{folder / 'entry'} is damaged" in caplog.text


def test_an_interrupted_write_leaves_the_old_entry_and_nothing_else(folder, monkeypatch):
    def interrupt(content):
        raise KeyboardInterrupt

    write_cached("entry", memoryview(CONTENT))
    with monkeypatch.context() as patch:
        patch.setattr(native, "_checksum", interrupt)
        with pytest.raises(KeyboardInterrupt):
            write_cached("entry", memoryview(b"new"))
    assert read_cached("entry") == CONTENT
    assert [path.name for path in folder.iterdir()] == ["entry"]


@pytest.mark.skipif(os.name == "nt", reason="Windows cannot replace a mapped file")
def test_jobs_that_race_only_ever_read_whole_entries(folder, caplog):
    versions = [bytes([job]) * (len(CONTENT) + job) for job in range(4)]
    together = threading.Barrier(len(versions))

    def job(content):
        together.wait()
        seen = []
        for _ in range(5):
            write_cached("entry", memoryview(content))
            seen.append(read_cached("entry"))
        return seen

    with ThreadPoolExecutor(len(versions)) as pool:
        mapped = [entry for seen in pool.map(job, versions) for entry in seen]
    # Looked at last, so an entry that was mapped has outlived its replacement.
    assert all(bytes(entry) in versions for entry in mapped)
    assert [path.name for path in folder.iterdir()] == ["entry"]
    assert caplog.text == ""


def test_a_cache_that_cannot_be_written_costs_only_a_warning(folder, paraphrases, caplog):
    # Unlike permissions, this also stops root.
    folder.parent.write_text("a file in the way")
    assert is_whole(load_tables())
    assert "Set STORYCTL_CACHE" in caplog.text


def test_a_filled_read_only_cache_serves_untouched(folder, paraphrases, caplog):
    load_tables()
    paths = [folder, *folder.iterdir()]
    stamps = [path.stat().st_mtime_ns for path in paths]
    for path in paths:
        path.chmod(0o555)
    assert is_whole(load_tables())
    assert [path.stat().st_mtime_ns for path in paths] == stamps
    assert caplog.text == ""
    folder.chmod(0o755)


@pytest.mark.parametrize(
    "content",
    [b"", b"<html>", gzip.compress(b"0.5\na\nb\n" * 50)[:-12], gzip.compress(b"0.5\na\n")],
    ids=["empty", "not-gzip", "cut", "half-an-entry"],
)
def test_a_damaged_installation_says_how_to_repair_it(folder, paraphrases, content):
    paraphrases.write_bytes(content)
    with pytest.raises(StoryctlError, match=r"Cannot read METEOR's tables in .*pip install"):
        load_tables()
    assert not folder.exists()
