import json
import sys
import zipfile

import pytest

from storyctl import registry
from storyctl.commands.doctor import installation as doctor
from storyctl.registry import PluginEntry
from storyctl.scoring.reference import CORENLP_JARS

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="the fake Java is a shell script")

SOUND = PluginEntry(kind="reader", name="sound", distribution="storyctl", target="json:JSONDecoder")


@pytest.fixture(autouse=True)
def java(tmp_path, monkeypatch):
    """A healthy machine of the test's own. Returns its fake `java`."""
    program = tmp_path / "java"
    program.write_text("#!/bin/sh\necho 'openjdk version \"11.0.2\"' >&2")
    program.chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.delenv("JAVA_HOME", raising=False)
    monkeypatch.setenv("STORYCTL_CACHE", str(tmp_path / "new" / "cache"))
    monkeypatch.setattr(registry, "discover", lambda: (SOUND,))
    for name in CORENLP_JARS:
        zipfile.ZipFile(tmp_path / name, "w").close()
    return program


@pytest.fixture
def diagnose(storyctl):
    def run():
        outcome = storyctl("doctor", "--corenlp", ".", "--json")
        report = json.loads(outcome.stdout)
        assert report["ok"] == (outcome.status == 0)
        faults = {check["name"]: check for check in report["checks"] if not check["ok"]}
        assert all(fault["fix"] for fault in faults.values())
        return outcome.status, faults

    return run


def test_a_healthy_machine_passes_and_is_left_as_it_was(diagnose, tmp_path):
    assert diagnose() == (0, {})
    assert not (tmp_path / "new").exists()


def test_the_table_shows_what_was_found_and_each_fix(storyctl, tmp_path):
    outcome = storyctl("doctor", "--corenlp", tmp_path / "[none]")
    assert outcome.status == 0
    for words in ("Java 11", "torch", "warning", "[none]", "Fix: Download and unzip"):
        assert words in outcome.stdout


def test_missing_java_is_optional(diagnose, java):
    java.unlink()
    status, faults = diagnose()
    assert (status, set(faults)) == (0, {"java", "spice"})
    assert "Install Java" in faults["java"]["fix"]


@pytest.mark.parametrize(
    ("script", "detail"),
    [
        ("echo No runtime present >&2; exit 1", "No runtime present"),
        ("exec /bin/sleep 60", "did not finish"),
        ("echo 'java version \"1.7.0\"' >&2", "Java 8 or newer"),
    ],
)
def test_a_broken_java_is_described(diagnose, java, monkeypatch, script, detail):
    monkeypatch.setattr(doctor, "JAVA_TIMEOUT", 1)
    java.write_text(f"#!/bin/sh\n{script}")
    status, faults = diagnose()
    assert status == 0
    assert detail in faults["java"]["detail"]


def test_a_cut_off_download_is_noticed(diagnose, tmp_path):
    (tmp_path / CORENLP_JARS[1]).write_bytes(b"PK\x03\x04")
    assert "models.jar is damaged" in diagnose()[1]["spice"]["detail"]


def test_missing_meteor_tables_fail(diagnose, tmp_path, monkeypatch):
    monkeypatch.setattr("storyctl.scoring.java.package_folder", lambda: tmp_path)
    status, faults = diagnose()
    assert status == 1
    assert "pycocoevalcap" in faults["meteor"]["fix"]


def test_an_unusable_cache_folder_is_reported(diagnose, tmp_path):
    (tmp_path / "new").write_text("a file in the way")
    assert "STORYCTL_CACHE" in diagnose()[1]["cache"]["fix"]


@pytest.mark.parametrize(("library", "check"), [("torch", "device"), ("llvmlite", "meteor")])
def test_a_broken_library_fails(diagnose, monkeypatch, library, check):
    monkeypatch.setitem(sys.modules, library, None)
    status, faults = diagnose()
    assert (status, set(faults)) == (1, {check})


@pytest.mark.parametrize(
    ("distribution", "check", "expected"), [("acme", "plugins", 0), ("storyctl", "built-ins", 1)]
)
def test_broken_plugins_are_named(diagnose, monkeypatch, distribution, check, expected):
    broken = (
        PluginEntry(kind="unknown", name="early", distribution=distribution, error="SyntaxError"),
        PluginEntry(kind="reader", name="late", distribution=distribution, target="json:Absent"),
    )
    monkeypatch.setattr(registry, "discover", lambda: (SOUND, *broken))
    status, faults = diagnose()
    assert (status, set(faults)) == (expected, {check})
    assert f"early from {distribution} is broken: SyntaxError" in faults[check]["detail"]
    assert f"late from {distribution} does not load" in faults[check]["detail"]


def test_plugins_that_fail_for_one_cause_share_a_line(diagnose, monkeypatch, tmp_path):
    (tmp_path / "capped.py").write_text("raise ImportError('a.so: failed to map segment')")
    monkeypatch.syspath_prepend(tmp_path)
    broken = (
        PluginEntry(kind="reader", name=name, distribution="storyctl", target="capped:Reader")
        for name in "abc"
    )
    entries = (SOUND, *broken)
    monkeypatch.setattr(registry, "discover", lambda: entries)
    fault = diagnose()[1]["built-ins"]
    assert fault["detail"].endswith("(2 more plugins likewise)") and "ulimit -v" in fault["fix"]
