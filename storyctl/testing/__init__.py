"""Contract checks for plugin authors. Each raises `AssertionError` and says what was broken."""

from storyctl.testing.decoders import check_decoder, check_fusion
from storyctl.testing.encoders import check_encoder
from storyctl.testing.generators import check_generator
from storyctl.testing.metrics import check_metric
from storyctl.testing.objectives import check_objective
from storyctl.testing.readers import check_reader
from storyctl.testing.rewards import check_reward

__all__ = [
    "check_decoder",
    "check_encoder",
    "check_fusion",
    "check_generator",
    "check_metric",
    "check_objective",
    "check_reader",
    "check_reward",
]
