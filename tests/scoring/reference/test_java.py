import signal
import subprocess
import sys
import tempfile
import time

import pytest

from storyctl.errors import StoryctlError
from storyctl.scoring.java import find_java, java_job
from storyctl.scoring.reference import CORENLP_JARS, java_ptb, meteor, spice


@pytest.fixture(params=["ptb", "meteor", "spice"])
def call(request, tmp_path):
    """Each function that starts Java."""
    for name in CORENLP_JARS:
        (tmp_path / name).touch()
    return {
        "ptb": lambda timeout: java_ptb(["a dog"], timeout=timeout),
        "meteor": lambda timeout: meteor(["a"], [["a"]], hter=True, timeout=timeout),
        "spice": lambda timeout: spice(["a"], [["a"]], corenlp=tmp_path, timeout=timeout),
    }[request.param]


def eventually(condition):
    deadline = time.monotonic() + 30
    while not condition() and time.monotonic() < deadline:
        time.sleep(0.02)
    return condition()


def has_ended(pid):
    state = subprocess.run(["ps", "-o", "stat=", "-p", pid], capture_output=True, text=True)
    return state.stdout.strip()[:1] in ("", "Z")


def hang_with_a_child(pids):
    return f'echo "still loading" >&2; trap "" TERM INT; sleep 120 & echo $$ $! > "{pids}"; wait'


def test_missing_java_says_how_to_get_it(call, monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.delenv("JAVA_HOME", raising=False)
    with pytest.raises(StoryctlError, match=r"Java was not found.*Install Java"):
        call(60)


def test_java_home_serves_when_path_has_no_java(fake_java, monkeypatch, tmp_path):
    fake_java("true").parent.rename(tmp_path / "bin")
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setenv("JAVA_HOME", str(tmp_path))
    assert find_java() == str(tmp_path / "bin" / "java")


def test_a_hang_ends_with_javas_words_and_no_process(call, fake_java, tmp_path):
    fake_java(hang_with_a_child(tmp_path / "pids"))
    with pytest.raises(StoryctlError, match=r"(?s)within 1 seconds.*still loading"):
        call(1)
    pids = (tmp_path / "pids").read_text().split()
    assert eventually(lambda: all(map(has_ended, pids)))


def test_ctrl_c_leaves_no_process_and_no_files(fake_java, tmp_path, monkeypatch):
    pids, scratch = tmp_path / "pids", tmp_path / "scratch"
    fake_java(hang_with_a_child(pids))
    scratch.mkdir()
    monkeypatch.setenv("TMPDIR", str(scratch))
    script = (
        "import signal; signal.signal(signal.SIGINT, signal.default_int_handler);"
        "from storyctl.scoring.reference import java_ptb; java_ptb(['a'], timeout=100)"
    )
    with subprocess.Popen([sys.executable, "-c", script], stderr=subprocess.PIPE) as python:
        assert eventually(lambda: pids.exists() and pids.read_text())
        python.send_signal(signal.SIGINT)
        assert b"KeyboardInterrupt" in python.communicate(timeout=60)[1]
    assert eventually(lambda: all(map(has_ended, pids.read_text().split())))
    assert list(scratch.iterdir()) == []


@pytest.mark.parametrize(
    ("script", "message"),
    [
        ("echo java.lang.OutOfMemoryError >&2; exit 3", r"exit status 3.*OutOfMemoryError"),
        ("echo Could not reserve enough space; exit 1", "Could not reserve enough space"),
        ("kill -9 $$", "killed by signal 9. Java printed nothing"),
        (r"printf 'caf\351\n' >&2; exit 1", "caf\ufffd"),
        ("echo nonsense", "did not give.*nonsense"),
        ("true", "did not give"),
    ],
)
def test_a_failure_quotes_java_and_prints_nothing(call, fake_java, capfd, script, message):
    fake_java(script)
    with pytest.raises(StoryctlError, match=f"(?s){message}"):
        call(60)
    assert capfd.readouterr() == ("", "")


def test_a_flood_of_stack_frames_does_not_bury_the_message(fake_java):
    fake_java(
        'yes noise | head -n 100000 >&2; echo "the cause" >&2;'
        'yes "\tat a.b(C.java)" | head -n 1024 >&2; exit 1'
    )
    with pytest.raises(StoryctlError, match="the cause") as caught:
        java_ptb(["a"], timeout=60)
    assert len(caught.value.message) < 500


def test_a_java_that_cannot_be_executed_is_named(fake_java):
    fake_java("").write_bytes(b"\x00 for another machine")
    with pytest.raises(StoryctlError, match=r"Cannot start .*fake bin"):
        java_ptb(["a"], timeout=60)


@pytest.mark.parametrize(
    ("banner", "major"),
    [('java version "1.8.0_402"', 8), ('openjdk version "21" 2023-09-19', 21), ("hello", None)],
)
def test_versions_are_read_in_both_numberings(fake_java, banner, major):
    fake_java(f"echo '{banner}' >&2")
    with java_job("Test", timeout=60) as job:
        assert job.major_version() == major


def test_the_real_java_is_stopped_at_the_time_out(real_java, tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    with pytest.raises(StoryctlError, match=r"METEOR did not finish within 0\.3 seconds"):
        meteor(["a"], [["a"]], hter=False, timeout=0.3)
    assert list(tmp_path.iterdir()) == []


def test_the_real_javas_complaint_is_quoted(real_java, monkeypatch):
    monkeypatch.setenv("_JAVA_OPTIONS", "-Xmx1k")
    with pytest.raises(StoryctlError, match=r"Too small \w+ heap"):
        java_ptb(["a"], timeout=60)
