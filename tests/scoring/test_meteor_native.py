import json
import os
import subprocess
import sys

import numpy as np
import pytest

from storyctl.errors import StoryctlError
from storyctl.scoring.meteor import HTER, Meteor, build, native
from storyctl.scoring.meteor.layout import MAX_WORDS

FROM_SOURCE = """
import json, sys
from storyctl.errors import StoryctlError
from storyctl.scoring.meteor import HTER, Meteor, kernels, native

native.load = lambda: ({name: getattr(kernels, name).address for name in native.KERNELS}, None)
for text, reference in json.load(sys.stdin):
    try:
        print(Meteor(HTER).statistics([text], [[reference]]).tolist())
    except StoryctlError as error:
        print(json.dumps(str(error)))
"""


def longest(words):
    return " ".join((words.split() * MAX_WORDS)[:MAX_WORDS])


def test_the_bitcode_was_built_from_these_sources():
    names = [
        variable.name
        for variable in native.llvm.parse_bitcode(native.BITCODE.read_bytes()).global_variables
    ]
    assert build.source_digest() in names, "Run python -m storyctl.scoring.meteor.build"


@pytest.mark.slow
def test_texts_at_every_limit_stay_in_bounds_and_the_sources_agree():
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
    process = subprocess.run(
        [sys.executable, "-c", FROM_SOURCE],
        input=json.dumps([too_many, *pairs]),
        env=os.environ | {"NUMBA_BOUNDSCHECK": "1"},
        capture_output=True,
        text=True,
        check=True,
    )
    refusal, *rows = map(json.loads, process.stdout.splitlines())
    assert "IndexError" not in process.stderr
    assert "limit of 5,000,000" in refusal
    assert rows == [Meteor(HTER).statistics([text], [[other]]).tolist() for text, other in pairs]


def test_a_ban_on_executable_memory_is_explained(monkeypatch):
    def forbid():
        raise PermissionError

    monkeypatch.setattr(native.llvm, "check_jit_execution", forbid)
    with pytest.raises(StoryctlError, match="security policy"):
        native.load.__wrapped__()


def test_an_array_with_gaps_never_reaches_a_kernel():
    with pytest.raises(ValueError, match="contiguous"):
        native.call("hash_lines", np.zeros(8, np.uint8)[::2], 4, np.empty(0, np.int64))
