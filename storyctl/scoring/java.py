"""Finds pycocoevalcap's jars, and runs Java with a time limit, silently, leaving no process."""

import os
import re
import shutil
import signal
import subprocess
import sys
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory

from storyctl.errors import StoryctlError

METEOR_JAR = "meteor/meteor-1.5.jar"
METEOR_PARAPHRASES = "meteor/data/paraphrase-en.gz"
PTB_JAR = "tokenizer/stanford-corenlp-3.4.1.jar"
SPICE_JAR = "spice/spice-1.0.jar"

REINSTALL_HINT = "Run `pip install --force-reinstall --no-deps pycocoevalcap`."

INSTALL_HINT = (
    "Install Java 8 or newer, such as with `apt install default-jdk-headless` or "
    "`conda install -c conda-forge openjdk`, and put it on PATH or set JAVA_HOME."
)
_DOCTOR_HINT = "Run `storyctl doctor` to check Java and the jars."
# The jars print numbers and change case by the default locale.
_NEUTRAL_LOCALE = ["-Duser.language=en", "-Duser.country=US", "-Dfile.encoding=UTF-8"]
_VERSION = re.compile(r'version "(?:1\.)?(\d+)')
_QUOTED_BYTES = 1 << 16
_QUOTED_LINES = 8


def package_folder() -> Path:
    spec = find_spec("pycocoevalcap")
    if spec is None or not spec.submodule_search_locations:
        raise StoryctlError("pycocoevalcap is not installed.", hint=REINSTALL_HINT)
    return Path(next(iter(spec.submodule_search_locations))).absolute()


def packaged(name: str) -> Path:
    path = package_folder() / name
    if not path.is_file():
        raise StoryctlError(f"pycocoevalcap lacks {path}.", hint=REINSTALL_HINT)
    return path


def find_java() -> str:
    """`java` on PATH, which is the one pycocoevalcap runs, or else the one in JAVA_HOME."""
    found = shutil.which("java")
    if found is None and (home := os.environ.get("JAVA_HOME")):
        found = shutil.which("java", path=Path(home) / "bin")
    if found is None:
        raise StoryctlError(
            "Java was not found. Only SPICE and the reference engine need it.", hint=INSTALL_HINT
        )
    return str(Path(found).absolute())


@dataclass(frozen=True, kw_only=True)
class JavaJob:
    """Runs of Java that share a scratch folder, which is their working folder, and a deadline."""

    name: str
    java: str
    folder: Path
    timeout: float
    deadline: float

    def write_lines(self, name: str, lines: Iterable[str]) -> str:
        """Make an input file, and return its name for the command line."""
        with (self.folder / name).open("w", encoding="utf-8", errors="replace", newline="") as file:
            file.writelines(f"{line}\n" for line in lines)
        return name

    def run(self, *arguments: str | Path) -> str:
        """Run Java to its end and return what it printed on stdout."""
        process = self._start(arguments)
        try:
            status = process.wait(max(0, self.deadline - time.monotonic()))
        except subprocess.TimeoutExpired:
            raise self.failure(
                f"did not finish within {self.timeout:g} seconds",
                hint=f"Allow it more time, or score fewer items. {_DOCTOR_HINT}",
            ) from None
        finally:
            _kill_with_descendants(process)
        if status < 0:
            raise self.failure(
                f"was killed by signal {-status}",
                hint=f"The machine may be short of memory. {_DOCTOR_HINT}",
            )
        if status > 0:
            raise self.failure(f"failed with exit status {status}")
        return (self.folder / "stdout").read_bytes().decode(errors="replace")

    def major_version(self) -> int | None:
        """8 for Java 1.8, 17 for Java 17.0.9; None if Java does not say."""
        stdout = self.run("-version")
        match = _VERSION.search(_tail(self.folder / "stderr") + stdout)
        return int(match[1]) if match else None

    def failure(self, what_happened: str, *, hint: str = _DOCTOR_HINT) -> StoryctlError:
        """An error that quotes the last run."""
        # The virtual machine reports its own troubles, such as a lack of memory, on stdout.
        said = _last_words(self.folder / "stderr") or _last_words(self.folder / "stdout")
        quote = f"Java said:\n{said}" if said else "Java printed nothing."
        return StoryctlError(f"{self.name} {what_happened}. {quote}", hint=hint)

    def _start(self, arguments: Iterable[str | Path]) -> subprocess.Popen[bytes]:
        environment = dict(os.environ)
        if "_JAVA_OPTIONS" in environment:
            # This variable overrides the command line.
            environment["_JAVA_OPTIONS"] += " " + " ".join(_NEUTRAL_LOCALE)
        # Files, unlike pipes, never fill up and never keep us waiting for a stray descendant.
        with (
            (self.folder / "stdout").open("wb") as stdout,
            (self.folder / "stderr").open("wb") as stderr,
        ):
            try:
                return subprocess.Popen(
                    [self.java, *_NEUTRAL_LOCALE, *arguments],
                    stdin=subprocess.DEVNULL,
                    stdout=stdout,
                    stderr=stderr,
                    cwd=self.folder,
                    env=environment,
                    start_new_session=True,
                )
            except OSError as error:
                raise StoryctlError(
                    f"Cannot start {self.java}: {error.strerror}.", hint=INSTALL_HINT
                ) from error


@contextmanager
def java_job(name: str, *, timeout: float) -> Iterator[JavaJob]:
    """Open a job for the length of the block.

    `name` opens the job's error messages; `timeout` is in seconds.
    """
    java = find_java()
    with TemporaryDirectory(prefix="storyctl-java-", ignore_cleanup_errors=True) as folder:
        yield JavaJob(
            name=name,
            java=java,
            folder=Path(folder),
            timeout=timeout,
            deadline=time.monotonic() + timeout,
        )


def _kill_with_descendants(process: subprocess.Popen[bytes]) -> None:
    if sys.platform == "win32":
        process.kill()
    else:
        # `java` is often a wrapper script, whose child would outlive it.
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(process.pid, signal.SIGKILL)
    process.wait()


def _tail(path: Path) -> str:
    with path.open("rb") as file:
        file.seek(max(0, path.stat().st_size - _QUOTED_BYTES))
        return file.read(_QUOTED_BYTES).decode(errors="replace")


def _last_words(path: Path) -> str:
    """The last lines, without the stack frames and notices that would bury the message."""
    lines = [
        f"  {line.strip()[:300]}"
        for line in _tail(path).splitlines()
        if line.strip() and not line.startswith(("\tat ", "\t... ", "Picked up "))
    ]
    return "\n".join(lines[-_QUOTED_LINES:])
