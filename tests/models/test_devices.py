"""The choice of device and threads, and the paths that a GPU takes, most of them on the CPU too."""

from copy import deepcopy
from random import Random

import pytest
import torch
from device_operations import count

from storyctl.api import SearchOptions, StoryctlError, best_device
from storyctl.models import device
from storyctl.models.fast import recurrent
from storyctl.models.vocabulary import Vocabulary
from storyctl.search.beam import generate
from storyctl_plugins.decoders.arel import Arel, ArelOptions
from support.toys import context_of, random_batch, random_manager_worker

WORDS = [f"w{number}" for number in range(20)]
COUNTS = [3, 1, 2]
SEARCHES = [
    SearchOptions(beam=3, max_length=6, min_length=2, block_ngrams=2, frequency_penalty=1),
    SearchOptions(method="sample", top_p=0.9, max_length=6, reuse_penalty=1),
]
GPUS = [
    pytest.param(name, marks=pytest.mark.skipif(not found, reason=f"there is no {name} device"))
    for name, found in (("cuda", torch.cuda.is_available()), ("mps", torch.mps.is_available()))
]


def random_arel(words):
    torch.manual_seed(0)
    return Arel(ArelOptions(hidden=12, embedding=7), context_of(words)).eval()


def scored(decoder, where):
    random = Random(0)
    sentences = [
        [[*random.choices(range(2, 23), k=random.randrange(9)), Vocabulary.end] for _ in range(n)]
        for n in COUNTS
    ]
    decoder = deepcopy(decoder).to(where)
    found = decoder.log_probs(random_batch(COUNTS, device=where), sentences)
    gradients = torch.autograd.grad(found.sum(), list(decoder.parameters()))
    return [tensor.cpu() for tensor in (found, *gradients)]


@pytest.mark.filterwarnings("error:RNN module weights")
@pytest.mark.parametrize("where", ["cpu", *GPUS])
@pytest.mark.parametrize("make", [random_manager_worker, random_arel])
def test_a_whole_sequence_operator_gives_the_loops_values_and_gradients(make, where, monkeypatch):
    decoder = make(WORDS)
    expected = scored(decoder, "cpu")
    if where == "cpu":
        monkeypatch.setattr(recurrent, "prefers_cudnn", lambda _: True)
    # cuDNN multiplies in TF32.
    tolerance = 2e-2 if where == "cuda" else 1e-4
    for found, wanted in zip(scored(decoder, where), expected, strict=True):
        assert (found - wanted).norm() <= tolerance * wanted.norm() + 1e-5


@pytest.mark.parametrize("where", GPUS)
@pytest.mark.parametrize("search", SEARCHES)
def test_a_gpu_writes_the_cpus_stories(search, where):
    decoder = random_manager_worker(WORDS)
    expected = generate(decoder, random_batch(COUNTS), search)
    found = generate(decoder.to(where), random_batch(COUNTS, device=where), search)
    assert [story.sentences for story in found] == [story.sentences for story in expected]


def test_the_search_reads_from_the_device_once_a_token(monkeypatch):
    decoder, batch, steps = random_manager_worker(WORDS), random_batch(COUNTS), []
    step = decoder.step
    monkeypatch.setattr(decoder, "step", lambda *given: steps.append(1) or step(*given))
    _, waits = count(lambda: generate(decoder, batch, SEARCHES[0]))
    # The one more is for the number of each story's sentences.
    assert waits == len(steps) + 1 > 10


@pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no cuda device")
@pytest.mark.parametrize("search", SEARCHES)
def test_cuda_is_waited_for_once_a_token(search, monkeypatch):
    decoder, batch = random_manager_worker(WORDS).cuda(), random_batch(COUNTS, device="cuda")
    step, steps = decoder.step, []
    monkeypatch.setattr(decoder, "step", lambda *given: steps.append(1) or step(*given))
    torch.cuda.set_sync_debug_mode("warn")
    try:
        with pytest.warns(UserWarning, match="synchronizing") as waits:
            generate(decoder, batch, search)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert len(waits) <= len(steps) + 1


@pytest.mark.parametrize(
    ("has_cuda", "has_mps", "named", "expected"),
    [(True, True, "", "cuda"), (False, True, "", "mps"), (False, True, " CPU", "cpu")],
)
def test_the_best_device_is_used_unless_one_is_named(
    monkeypatch, has_cuda, has_mps, named, expected
):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: has_cuda)
    monkeypatch.setattr(torch.mps, "is_available", lambda: has_mps)
    monkeypatch.setenv("STORYCTL_DEVICE", named)
    assert best_device().type == expected


def test_a_device_that_is_not_there_is_refused(monkeypatch):
    monkeypatch.setenv("STORYCTL_DEVICE", "tpu")
    with pytest.raises(StoryctlError, match=r"names tpu.*choose from: .*cpu"):
        best_device()


@pytest.mark.parametrize(("asked", "expected"), [("", [2]), ("64", [])])
def test_threads_keep_to_the_cores_allowed_unless_a_number_is_given(monkeypatch, asked, expected):
    chosen = []
    monkeypatch.setenv("OMP_NUM_THREADS", asked)
    monkeypatch.setattr(device, "usable_cores", lambda: 2)
    monkeypatch.setattr(torch, "get_num_threads", lambda: 64)
    monkeypatch.setattr(torch, "set_num_threads", chosen.append)
    device._limit_threads.__wrapped__()
    assert chosen == expected
