import subprocess
import sys

import pytest

from storyctl.api import Generation, Generator
from storyctl.testing import check_generator
from storyctl_plugins.generators.captioner import Captioner
from storyctl_plugins.generators.vlm import VlmGenerator


@pytest.mark.parametrize("kind", [VlmGenerator, Captioner])
def test_the_built_ins_keep_the_contract(kind, tiny_vlm):
    short = {"max_length": 5}
    assert check_generator(kind, search=short, model=str(tiny_vlm), dtype="fp32") is None


@pytest.mark.parametrize(
    ("answer", "fault"),
    [
        (lambda request, batch: "A text.", "one Generation for each request"),
        (lambda request, batch: Generation(("One.",)), "must be a tuple of 3 sentences"),
        (lambda request, batch: Generation((str(batch),) * request.sentences), "batch mates"),
    ],
)
def test_the_contract_check_finds_faults(answer, fault):
    class Faulty(Generator):
        def generate(self, requests, search):
            return [answer(request, len(requests)) for request in requests]

    with pytest.raises(AssertionError, match=fault):
        check_generator(Faulty)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--generator echo --beam 3", "echo cannot honour search.beam"),
        ("--generator echo --samples 2", "echo cannot honour search.samples"),
        ("--generator echo --tone sad", "echo takes no tone"),
        ("--generator echo --model some/model", "echo takes no model"),
        ("--generator short", "The generator short from"),
        ("--generator absent", "Installed: storyteller, vist, vlm"),
    ],
)
def test_what_a_generator_cannot_do_is_named(storyctl, flags, message):
    outcome = storyctl("sample", *flags.split())
    assert outcome.status == 1 and message in outcome.stderr


def test_a_generator_without_a_model_runs_without_torch():
    code = "import sys; from storyctl.api import sample; "
    code += "print(len(sample(generator='echo').stories), 'torch' in sys.modules)"
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert done.stdout.split() == ["12", "False"], done.stderr


def test_the_workspaces_search_is_only_warned_of(storyctl, workspace):
    (workspace / "storyctl.toml").write_text("[search]\nbeam = 3\n")
    outcome = storyctl("sample", "--generator", "echo")
    assert outcome.status == 0 and "Warning: The generator echo cannot honour" in outcome.stderr
