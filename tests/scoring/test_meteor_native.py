import json
import os
import shutil
import subprocess
import sys

import numpy as np
import pytest

from storyctl.errors import StoryctlError
from storyctl.files.cache import cache_folder
from storyctl.scoring.meteor import HTER, Meteor, native
from storyctl.scoring.meteor.layout import MAX_WORDS

SCRIPT = """
import json, sys
from storyctl.errors import StoryctlError
from storyctl.scoring.meteor import HTER, Meteor

for text, reference in json.load(sys.stdin):
    try:
        print(Meteor(HTER).statistics([text], [[reference]]).tolist())
    except StoryctlError as error:
        print(json.dumps(str(error)))
"""


def longest(words):
    return " ".join((words.split() * MAX_WORDS)[:MAX_WORDS])


@pytest.fixture
def run_without_kernels(tmp_path):
    """Score pairs in a new process, whose cache has the tables but no compiled code."""
    Meteor().statistics(["a"], [["a"]])
    (tmp_path / "meteor").mkdir()
    for tables in cache_folder().glob("meteor/tables-*.bin"):
        shutil.copy(tables, tmp_path / "meteor")

    def run(pairs, **variables):
        process = subprocess.run(
            [sys.executable, "-c", SCRIPT],
            input=json.dumps(pairs),
            env=os.environ | {"STORYCTL_CACHE": str(tmp_path)} | variables,
            capture_output=True,
            text=True,
            check=True,
        )
        return [*map(json.loads, process.stdout.splitlines())], process.stderr

    return run


@pytest.mark.slow
def test_texts_at_every_limit_stay_in_bounds_and_the_fallback_agrees(run_without_kernels):
    numbers = [f"w{number}" for number in range(MAX_WORDS)]
    pairs = [
        ("", ""),
        (" ".join(numbers), " ".join(reversed(numbers))),
        (longest("the"), "the " * 1000),  # Exactly as many candidates as fit.
        ("w0 " * 200, longest("w0")),  # A full beam at every position.
        (longest("breaks broken cutting"), "cut break made"),  # The most synsets.
        (longest("at the end of the day ,"), "in the end , at the end of a day"),
    ]
    too_many = (longest("break cut"), longest("broken cuts"))
    # Bounds checks need numba's runtime, so they also force the fallback.
    (refusal, *rows), stderr = run_without_kernels([too_many, *pairs], NUMBA_BOUNDSCHECK="1")
    assert stderr.strip().endswith("METEOR is compiled anew in every run.")
    assert "IndexError" not in stderr
    assert "limit of 5,000,000" in refusal
    assert rows == [Meteor(HTER).statistics([text], [[other]]).tolist() for text, other in pairs]


def test_a_disabled_compiler_is_named(run_without_kernels):
    (message,), _ = run_without_kernels([("a", "a")], NUMBA_DISABLE_JIT="1")
    assert "Unset NUMBA_DISABLE_JIT" in message


def test_a_ban_on_executable_memory_is_explained(monkeypatch):
    def forbid():
        raise PermissionError

    monkeypatch.setattr(native.llvm, "check_jit_execution", forbid)
    with pytest.raises(StoryctlError, match="security policy"):
        native.load.__wrapped__()


def test_an_array_with_gaps_never_reaches_a_kernel():
    with pytest.raises(ValueError, match="contiguous"):
        native.call("hash_lines", np.zeros(8, np.uint8)[::2], 4, np.empty(0, np.int64))
