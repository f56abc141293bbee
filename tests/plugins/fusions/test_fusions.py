import numpy as np
import pytest
import torch
from plain_hierarchical import plain_loss

from storyctl import registry
from storyctl.api import (
    Batch,
    DecoderContext,
    Features,
    Fused,
    FusionContext,
    Photo,
    Story,
    Stream,
    StreamShape,
)
from storyctl.models.loading import FusionChoice
from storyctl.models.vocabulary import Vocabulary
from storyctl.testing import check_decoder, check_fusion
from storyctl_plugins.decoders.hierarchical import Hierarchical, HierarchicalOptions
from storyctl_plugins.decoders.manager_worker import ManagerWorker
from storyctl_plugins.fusions.maximum import Maximum

FUSIONS = ["max", "late-attention", "early-attention", "linear"]
SHAPES = {"visual": StreamShape(50, 6), "language": StreamShape(50, 4)}


def built(name, **options):
    torch.manual_seed(0)
    return FusionChoice({"name": name, "width": 8, **options}).build(SHAPES, 5)


def streams_of(counts, filler=0.0):
    torch.manual_seed(1)
    mask = torch.arange(50) < torch.tensor(counts)[:, None]
    return {
        name: Stream(
            torch.randn(len(counts), 50, s.width).masked_fill(~mask[..., None], filler), mask
        )
        for name, s in SHAPES.items()
    }


@pytest.mark.parametrize("name", FUSIONS)
@pytest.mark.parametrize("gate", ["scalar", "vector", "none"])
@pytest.mark.parametrize("streams", ["visual", "language", "visual,language"])
def test_fusions_keep_the_contract(name, gate, streams):
    assert check_fusion(registry.load("fusion", name), width=4, gate=gate, streams=streams) is None


def test_the_contract_check_catches_pooled_padding():
    class Careless(Maximum):
        def prepare(self, streams):
            return streams["visual"].values.amax(dim=1)

        def forward(self, memory, photos, query):
            return Fused(memory[photos])

    with pytest.raises(AssertionError, match="padded"):
        check_fusion(Careless, width=4)


@pytest.mark.parametrize("name", FUSIONS)
@pytest.mark.parametrize("kind", [Hierarchical, ManagerWorker])
def test_any_fusion_works_with_any_decoder_that_takes_regions(kind, name):
    assert check_decoder(kind, fusion={"name": name, "width": 4}, hidden=8, embedding=6) is None


@pytest.mark.parametrize("variant", [{"carry": False}, {"topic": "start"}, {"stop_weight": 0}])
def test_the_hierarchical_decoders_variants_keep_the_contract(variant):
    assert (
        check_decoder(Hierarchical, fusion={"width": 4}, hidden=8, embedding=6, **variant) is None
    )


@pytest.mark.parametrize("name", FUSIONS)
def test_photos_with_50_7_and_0_regions_share_a_batch(name):
    fusion, query, photos = built(name), torch.randn(3, 5), torch.arange(3)
    clean = fusion(fusion.prepare(streams_of([50, 7, 0])), photos, query)
    dirty = fusion(fusion.prepare(streams_of([50, 7, 0], torch.nan)), photos, query)
    assert torch.equal(clean.context, dirty.context) and clean.context.isfinite().all()
    assert clean.weights.sum(dim=1).tolist() == pytest.approx([1, 1, 0])
    assert not clean.weights[1, 7:].any()


@pytest.mark.parametrize("name", FUSIONS[1:])
def test_attention_moves_with_the_discourse_state(name):
    fusion, query = built(name), torch.randn(2, 5, requires_grad=True)
    weights = fusion(fusion.prepare(streams_of([50])), torch.tensor([0, 0]), query).weights
    assert (weights[0] - weights[1]).abs().sum() > 0.01
    assert torch.autograd.grad(weights[0, 0], query)[0][0].abs().sum() > 1e-4


def test_attention_as_the_paper_prints_it_cannot_move():
    regions, scorer = torch.randn(50, 16), torch.randn(16 + 8)
    printed = [
        (torch.cat([regions, shift.expand(50, 8)], dim=1).tanh() @ scorer).softmax(dim=0)
        for shift in torch.randn(2, 8)
    ]
    torch.testing.assert_close(*printed)


def test_max_is_the_ungated_maximum_of_each_stream_even_below_zero():
    fusion = Maximum(Maximum.Options(width=2), FusionContext(streams={"visual": 2}, query_width=1))
    fusion.projections[0].weight.data = torch.eye(2)
    values = torch.tensor([[[-1.0, -5.0], [-3.0, -2.0], [0.0, 0.0]]])
    memory = fusion.prepare({"visual": Stream(values, torch.tensor([[True, True, False]]))})
    context, weights = fusion(memory, torch.tensor([0]), torch.ones(1, 1))
    assert (context.tolist(), weights.tolist()) == ([[-1, -2]], [[0.5, 0.5, 0]])


def test_loss_and_gradients_equal_a_plain_padded_implementation():
    vocabulary, random = Vocabulary([f"w{n}" for n in range(9)]), np.random.default_rng(0)
    context = DecoderContext(
        tokenizer=vocabulary, streams=SHAPES, fusion=lambda _: built("late-attention")
    )
    decoder = Hierarchical(HierarchicalOptions(hidden=5, embedding=3, stop_weight=0), context)
    for weight in decoder.parameters():
        torch.nn.init.uniform_(weight, -1, 1)
    counts, streams = [3, 1, 6], streams_of([50, 7, 1])
    stories = [Story(id="", sentences=("",) * n, photos=(Photo(str(n)),)) for n in counts]
    features = {name: Features(s.values.numpy(), s.mask.numpy()) for name, s in streams.items()}
    sentences = [
        [[*random.integers(2, 12, random.integers(7)).tolist(), vocabulary.end] for _ in range(n)]
        for n in counts
    ]
    weights = dict(decoder.named_parameters())

    ours = -decoder.log_probs(Batch.of(stories, features, "cpu"), sentences).mean()
    values = [stream.values for stream in streams.values()]
    plain = plain_loss(weights, values, streams["visual"].mask, sentences, vocabulary.start)

    found, expected = (torch.autograd.grad(loss, list(weights.values())) for loss in (ours, plain))
    torch.testing.assert_close((ours, *found), (plain, *expected), rtol=1e-3, atol=1e-5)
