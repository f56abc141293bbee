from collections import Counter
from itertools import chain, product

import pytest
import torch

from storyctl.api import Decoder, StoryctlError
from storyctl.models.vocabulary import Vocabulary
from storyctl.search.beam import best_tokens, generate
from storyctl.search.settings import SearchOptions, search_options
from support.toys import context_of, random_batch, random_manager_worker, random_transformer

WORDS = [".", *"abcdefghijk"]
METHODS = ["greedy", "beam", "sample"]


class Fixed(Decoder):
    """Gives every step the same probabilities."""

    def __init__(self, chances, end=0.0, unknown=0.0):
        super().__init__(None, context_of(list(chances)))
        self.logits = torch.tensor([0.0, end, unknown, *chances.values()]).log()

    def step(self, state, tokens):
        return self.logits.repeat(len(tokens), 1), state

    log_probs = start = next_sentence = select = join = lambda *_: None


def write(decoder, counts, **options):
    found = generate(decoder, random_batch(counts), SearchOptions(**options))
    return [[decoder.tokenizer.decode(sentence) for sentence in s.sentences] for s in found]


@pytest.fixture(params=[random_manager_worker, random_transformer])
def decoder(request):
    return request.param(WORDS)


def test_beam_one_and_the_narrowest_samplings_equal_greedy(decoder):
    greedy = write(decoder, [3, 1, 2], method="greedy", max_length=9)
    assert [len(story) for story in greedy] == [3, 1, 2]
    assert write(decoder, [3, 1, 2], beam=1, max_length=9) == greedy
    for narrow in ({"top_k": 1}, {"top_p": 1e-6}, {"temperature": 1e-9}):
        assert write(decoder, [3, 1, 2], method="sample", max_length=9, **narrow) == greedy


@pytest.mark.parametrize("penalty", [0.0, 1.0])
def test_a_wide_beam_finds_the_best_story_of_all(penalty):
    decoder, batch = random_manager_worker(["a", "b"], seed=3), random_batch([2])
    sentences = [s for length in range(3) for s in product((3, 4), repeat=length)]

    def merit(story):
        closed = [[*sentence, Vocabulary.end] for sentence in story]
        parts = decoder.log_probs(batch, [closed]).detach().split([len(s) for s in closed])
        first = float(parts[0].sum()) / len(parts[0]) ** penalty
        return (first + (first + float(parts[1].sum())) / len(parts[1]) ** penalty) / 2

    options = SearchOptions(beam=100, min_length=0, max_length=2, length_penalty=penalty)
    [found] = generate(decoder, batch, options)
    assert found.sentences == max(product(sentences, repeat=2), key=merit)
    assert found.total == pytest.approx(merit(found.sentences), abs=1e-5)


@pytest.mark.parametrize("method", METHODS)
def test_batch_mates_change_no_story(decoder, method):
    batch, options = random_batch([2, 3, 1]), SearchOptions(method=method, max_length=8)
    together = generate(decoder, batch, options, ["x", "y", "z"])
    [alone] = generate(decoder, batch.take([1]), options, ["y"])
    assert alone.sentences == together[1].sentences


@pytest.mark.parametrize("order", [2, 3])
@pytest.mark.parametrize("method", METHODS)
def test_blocking_holds_across_sentences(method, order):
    decoder = Fixed({word: 0.4**rank for rank, word in enumerate(WORDS)}, end=0.3)

    def most_repeats(story):
        words = " ".join(story).split()
        grams = zip(*(words[start:] for start in range(order)), strict=False)
        openings = (tuple(sentence.split()[: order - 1]) for sentence in story)
        return max(Counter(chain(grams, openings)).values())

    settings = {"method": method, "max_length": 6}
    assert all(most_repeats(story) > 1 for story in write(decoder, [5, 5], **settings))
    blocked = write(decoder, [5, 5], block_ngrams=order, **settings)
    assert [most_repeats(story) for story in blocked] == [1, 1]


def test_the_reuse_penalty_turns_a_sentence_from_earlier_ones_words():
    decoder, settings = Fixed({"a": 0.6, "b": 0.3, "c": 0.1}), {"method": "greedy", "max_length": 2}
    assert list(write(decoder, [3], reuse_penalty=1, **settings)[0]) == ["a a", "b b", "a a"]


def test_a_whole_sentence_ends_when_only_an_early_mark_is_left():
    settings = {"method": "greedy", "min_length": 4, "block_ngrams": 1, "whole_sentences": True}
    assert write(Fixed({".": 0.6, "a": 0.1}, end=0.3), [1], **settings) == [["a"]]


def test_a_whole_sentence_has_its_only_mark_at_its_end():
    decoder = Fixed({".": 0.6, "a": 0.1}, end=0.3)
    settings = {"method": "greedy", "min_length": 4, "soft_length": 0, "whole_sentences": True}
    assert list(write(decoder, [1], **settings)[0]) == ["a a a ."]


@pytest.mark.parametrize("method", METHODS)
def test_a_sentence_ends_when_every_word_is_blocked(method):
    [story] = write(Fixed({"a": 0.6, "b": 0.4}), [2], method=method, block_ngrams=1)
    assert sorted(story[0].split()) == ["a", "b"] and story[1] == ""


@pytest.mark.parametrize("method", METHODS)
def test_length_limits_and_the_ban_on_the_unknown_word(method):
    eager, endless = Fixed({"a": 1e-6}, end=1, unknown=1), Fixed({"a": 1})
    assert write(eager, [1], method=method) == [["a a a a a"]]
    assert write(endless, [2], method=method, max_length=3) == [["a a a", "a a a"]]
    assert write(Fixed({".": 1}), [1], method=method, soft_length=6) == [[". . . . . . ."]]


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, [0.5, 0.3, 0.15, 0.05]),
        ({"temperature": 0.5}, [0.685, 0.247, 0.062, 0.007]),
        ({"top_k": 3}, [0.526, 0.316, 0.158, 0]),
        ({"top_p": 0.7}, [0.625, 0.375, 0, 0]),
        ({"top_k": 2, "top_p": 0.6}, [1, 0, 0, 0]),
    ],
)
def test_sampling_draws_from_the_stated_distribution(options, expected):
    decoder = Fixed({"c": 0.15, "a": 0.5, "d": 0.05, "b": 0.3})
    stories = write(decoder, [1] * 200, method="sample", max_length=25, **options)
    counts = Counter(word for [sentence] in stories for word in sentence.split())
    assert [counts[word] / 5000 for word in "abcd"] == pytest.approx(expected, abs=0.025)
    assert [counts[word] > 0 for word in "abcd"] == [share > 0 for share in expected]


def test_a_nucleus_may_be_wider_than_the_usual_shortlist():
    decoder = Fixed({f"w{number}": 1 for number in range(1000)})
    stories = write(decoder, [1] * 100, method="sample", top_p=0.6, max_length=50)
    assert 550 < len({word for [sentence] in stories for word in sentence.split()}) <= 601


def test_the_seed_decides_a_sample(decoder):
    first, again, other = (
        write(decoder, [2], method="sample", seed=seed, max_length=9) for seed in (1, 1, 2)
    )
    assert first == again != other


@pytest.mark.parametrize("size", [7, 1280, 3001])
def test_the_block_shortcut_equals_topk(size):
    values = torch.randn(50, size, generator=torch.Generator().manual_seed(0))
    values[0, -1], values[1, 100:105] = 9, torch.arange(10, 15)[: len(values[1, 100:105])]
    assert torch.equal(best_tokens(values, 5), values.topk(5).indices)


@pytest.mark.parametrize("method", METHODS)
def test_a_diverged_decoder_is_an_error(method):
    with pytest.raises(StoryctlError, match="diverged"):
        write(Fixed({"a": float("nan")}), [1], method=method)


def test_settings_imply_the_method_and_keep_the_runs_constraints():
    inherited = SearchOptions(beam=3, block_ngrams=2).model_dump()
    chosen = search_options({"top_p": 0.9}, inherited)
    assert (chosen.method, chosen.block_ngrams) == ("sample", 2)
    assert search_options({}, inherited).width == 3
    with pytest.raises(StoryctlError, match=r"search\.beam has no effect"):
        search_options({"beam": 3, "temperature": 0.5})


def test_each_use_of_a_word_costs_more_and_a_function_words_a_share():
    def told(word):
        decoder = Fixed({word: 0.6, "x": 0.1, "z": 0.09})
        return write(decoder, [2], method="greedy", min_length=3, max_length=3, frequency_penalty=1)

    # ln(0.6 / 0.1) is 1.8, which two uses use up, or eight at a quarter each.
    assert told("dog") == [["dog dog x", "z dog x"]]
    assert told("the") == [["the the the", "the the the"]]
