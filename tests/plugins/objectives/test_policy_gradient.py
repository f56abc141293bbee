"""The estimator against the exact gradient, on a policy whose every sentence can be listed."""

from collections import Counter
from itertools import product

import numpy as np
import pytest
import torch

from storyctl.api import ObjectiveContext, Photo, PreparedBatch, Reward, Story
from storyctl.rewards import WeightedReward
from storyctl_plugins.objectives.reinforce import Reinforce, ReinforceOptions
from support.toys import random_batch, random_manager_worker

A, B, LIMIT, TEMPERATURE = 3, 4, 2, 0.8
SENTENCES = [s for length in range(LIMIT + 1) for s in product((A, B), repeat=length)]
HUMAN = Story(id="1", sentences=("a b",), photos=(Photo("p"),))
BATCH = random_batch([1])


class Arbitrary(Reward):
    def values(self, examples, stories):
        return [reward_of(sentence) for story in stories for sentence in story]


def reward_of(text):
    return {"": 0.1, "a": 0.7, "b": -0.4, "a b": 2.0, "b b": 0.9}.get(text, 0.3)


def objective_with(**options):
    decoder = random_manager_worker(["a", "b"], init_range=0.5).train()
    terms = [WeightedReward(name="arbitrary", weight=1, reward=Arbitrary())]
    settings = ReinforceOptions(max_length=LIMIT, temperature=TEMPERATURE, **options)
    return Reinforce(settings, ObjectiveContext(decoder=decoder, stories=[HUMAN], rewards=terms))


def probabilities(decoder):
    """From the plain softmax, renormalised over what may come. The limit's end is certain."""
    end, found = decoder.tokenizer.end, []
    decoder.eval()
    for sentence in SENTENCES:
        chance = torch.ones(())
        for place, token in enumerate([*sentence, end][:LIMIT]):
            nexts = [decoder.log_probs(BATCH, [[[*sentence[:place], t]]])[-1] for t in (end, A, B)]
            chance = (
                chance * (torch.stack(nexts) / TEMPERATURE).softmax(0)[(end, A, B).index(token)]
            )
        found.append(chance)
    decoder.train()
    return torch.stack(found)


def gradient(value, decoder):
    parts = torch.autograd.grad(value, list(decoder.parameters()), materialize_grads=True)
    return torch.cat([part.flatten() for part in parts])


@pytest.mark.parametrize(
    ("baseline", "samples", "scale"),
    [("mean", 2, 1 / 2), ("mean", 3, 2 / 3), ("greedy", 1, 1), ("critic", 1, 1)],
)
def test_the_expected_gradient_is_the_exact_one(baseline, samples, scale):
    """A mean of H samples includes the sample itself, which scales the gradient by (H - 1) / H."""
    objective = objective_with(baseline=baseline, samples=samples, mle_weight=0)
    decoder = objective.decoder
    chances = probabilities(decoder)
    assert chances.sum().item() == pytest.approx(1)
    rewards = torch.tensor([reward_of(decoder.tokenizer.decode(s)) for s in SENTENCES])
    exact = gradient(chances @ rewards, decoder)
    expected = torch.zeros_like(exact)
    for drawn in product(range(len(SENTENCES)), repeat=samples):
        stories = [[SENTENCES[number]] for number in drawn]
        rollout = objective.sampler.rollout_of(BATCH, [0] * samples, stories)
        scored = objective.score_rollout(BATCH, [HUMAN], rollout)
        prepared = PreparedBatch({"sampled": objective.normaliser(rollout)}, scored)
        loss = objective.loss(BATCH, [HUMAN], prepared).loss
        expected -= chances[list(drawn)].prod().item() * gradient(loss, decoder)
    assert exact.abs().max() > 0.01
    torch.testing.assert_close(expected, scale * exact, rtol=1e-3, atol=1e-6)


def test_samples_come_from_the_policy_that_rescoring_assumes():
    objective, count = objective_with(), 4000
    rollout = objective.sampler.draw(BATCH, ["1"], count, seed=0)
    seen = Counter(story[0][:-1] for story in rollout.sentences)
    shares = [seen[sentence] / count for sentence in SENTENCES]
    assert sum(shares) == pytest.approx(1)
    assert shares == pytest.approx(probabilities(objective.decoder).tolist(), abs=0.025)


def test_the_mean_is_taken_at_each_input_and_position():
    sampler = objective_with().sampler
    stories = [[(A,), (B,)], [(B,), ()], [(A,)], [(B,)]]
    rollout = sampler.rollout_of(random_batch([2, 1]), [0, 0, 1, 1], stories)
    assert np.array_equal(rollout.group_ids, [0, 1, 0, 1, 2, 2])
