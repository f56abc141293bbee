import numpy as np
import pytest
import torch
from safetensors.torch import load_file

from storyctl.api import ObjectiveContext, Photo, Reward, Story
from storyctl.rewards import WeightedReward, standardised_sum
from storyctl_plugins.objectives.grpo import Grpo, GrpoOptions
from support.toys import log_events, random_batch, random_manager_worker

HUMAN = Story(id="1", sentences=("a", "b"), photos=(Photo("0/0"), Photo("0/1")))


class Length(Reward):
    def __init__(self, scale=1.0):
        super().__init__()
        self.scale = scale

    def values(self, examples, stories):
        return [self.scale * len(sentence) for story in stories for sentence in story]


def first_step(scale=1.0, **settings):
    decoder, terms = (
        random_manager_worker(list("abc")),
        [WeightedReward(name="n", weight=1, reward=Length(scale))],
    )
    options = GrpoOptions(mle_weight=0, normalise="tokens", max_length=5, **settings)
    context = ObjectiveContext(decoder=decoder, stories=[HUMAN], rewards=terms)
    objective, batch = Grpo(options, context).train(), random_batch([2])
    return objective, batch, objective.prepare(batch, [HUMAN])


def test_each_reward_is_normalised_by_itself_within_its_group():
    terms = [
        WeightedReward(name=name, weight=weight, reward=None)
        for name, weight in (("a", 1), ("b", 0.5))
    ]
    values = {"a": np.array([0.0, 1, 7, 7]), "b": np.array([900.0, 100, 0, 2])}
    found = standardised_sum(terms, values, np.array([0, 0, 1, 1]))
    assert found == pytest.approx([-0.5, 0.5, -0.5, 0.5], abs=1e-3)


def test_a_rewards_scale_changes_no_advantage():
    small, large = (first_step(scale)[2].material.advantages.numpy() for scale in (1, 1000))
    assert small.any() and small == pytest.approx(large, abs=1e-3)


def test_the_loss_is_the_clipped_objective_plus_kl_to_the_starting_policy():
    objective, batch, prepared = first_step(kl_weight=0.3, ratio_clip=0.1)
    rollout, advantages = prepared.material.rollout, prepared.material.advantages
    before = objective.sampler.rescore(rollout).log_probs.detach()
    first = objective(batch, [HUMAN], prepared).stats
    assert first["kl"].total == first["clipped"].total == 0
    with torch.no_grad():
        objective.decoder.output.weight.mul_(0.7)

    loss, stats = objective(batch, [HUMAN], prepared)

    ratios = (objective.sampler.rescore(rollout).log_probs - before).exp()
    gains = torch.where(advantages > 0, ratios.clamp(max=1.1), ratios.clamp(min=0.9)) * advantages
    each = 0.3 * (1 / ratios + ratios.log() - 1) - gains
    expected = each[objective.sampler.loss_mask(rollout).bool()].sum() / len(each)
    weights = list(objective.decoder.parameters())
    torch.testing.assert_close(*((x, *torch.autograd.grad(x, weights)) for x in (loss, expected)))
    assert stats["clipped"].total > 0 and stats["kl"].total > 0


def test_grpo_raises_the_reward_and_resumes_exactly(toy_workspace, storyctl):
    toy_workspace("train --run warm --steps 15")
    flags = (
        "--from warm --reward bleu --objective grpo --set rl.rate=0.003 --set rl.validate_every=10"
    )
    for run, steps in (("whole", 20), ("halves", 10), ("halves", 20)):
        assert storyctl("train", *flags.split(), "--run", run, "--steps", steps).status == 0
    rewards = [event["reward"] for event in log_events("whole", "training")]
    assert rewards[-1] > rewards[0]
    whole, halves = (load_file(f"{r}/checkpoints/rl-last.safetensors") for r in ("whole", "halves"))
    assert all(torch.equal(whole[name], halves[name]) for name in whole)


@pytest.mark.parametrize("decoder", ["arel", "hsrl", "hierarchical", "tiny-transformer"])
def test_grpo_trains_every_decoder(workspace, storyctl, decoder):
    (workspace / "storyctl.toml").write_text("[search]\nmax_length = 6\n[rl]\nmax_length = 6\n")
    sizes = [] if decoder == "tiny-transformer" else ["--set=decoder.hidden=8"]
    flags = "--reward bleu --objective grpo --steps 2 --run run --set mle.select=loss"
    outcome = storyctl("train", "--decoder", decoder, *sizes, *flags.split())
    assert outcome.status == 0, outcome.stderr
    assert log_events("run", "training")[-1]["kl"] > 0
