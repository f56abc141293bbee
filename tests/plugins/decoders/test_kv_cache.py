"""The cache that grows in place gives what joining the tensors would."""

import torch

from storyctl_plugins.decoders.pretrained.fast import cache_of


def extended(layers, tokens):
    return [cache_of(layers).update(tokens, -tokens, 0)]


@torch.no_grad()
def test_it_grows_past_its_spare_room_with_few_copies():
    tokens, layers, states = torch.randn(2, 3, 100, 4), (), []
    for token in tokens.split(1, dim=2):
        layers = extended(layers, token)
        states.append(layers[0])

    for count, (keys, values) in enumerate(states, 1):
        assert torch.equal(keys, tokens[:, :, :count])
        assert torch.equal(values, -keys)
    assert len({keys.data_ptr() for keys, _ in states}) <= 4


@torch.no_grad()
def test_two_continuations_of_one_state_stay_apart():
    first, second, left, right = torch.randn(4, 2, 3, 1, 4)
    shared = extended(extended((), first), second)

    [(one, _)], [(other, _)] = extended(shared, left), extended(shared, right)

    assert torch.equal(one, torch.cat([first, second, left], dim=2))
    assert torch.equal(other, torch.cat([first, second, right], dim=2))


def test_gradients_reach_earlier_tokens():
    tokens, layers, total = torch.ones(1, 1, 3, 1, requires_grad=True), (), 0
    for token in tokens.split(1, dim=2):
        layers = extended(layers, token)
        total = total + layers[0][0].square().sum()

    total.backward()

    assert tokens.grad.flatten().tolist() == [6, 4, 2]
