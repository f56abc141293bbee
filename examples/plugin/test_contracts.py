"""Run with pytest, once the package is installed."""

from PIL import Image
from storyctl_example.dot import DotAttention
from storyctl_example.focal import Focal
from storyctl_example.gru import Gru
from storyctl_example.palette import Palette
from storyctl_example.plain_manager_worker import PlainManagerWorker
from storyctl_example.template import Template
from storyctl_example.variety import Variety
from storyctl_example.word_precision import WordPrecision

from storyctl.testing import (
    check_decoder,
    check_encoder,
    check_fusion,
    check_generator,
    check_metric,
    check_objective,
    check_reward,
)


def test_the_encoder(tmp_path):
    for colour in ("red", "blue"):
        Image.new("RGB", (20, 10), colour).save(tmp_path / f"{colour}.png")
    check_encoder(Palette, sorted(tmp_path.glob("*.png")), side=2)


def test_the_fusion():
    check_fusion(DotAttention)


def test_the_plain_decoder():
    check_decoder(PlainManagerWorker, hidden=8, embedding=4)


def test_the_decoder_with_a_fusion():
    check_decoder(Gru, fusion={"name": "dot"}, hidden=8)


def test_the_reward():
    check_reward(Variety)


def test_the_generator():
    check_generator(Template)


def test_the_objective():
    check_objective(Focal, gamma=2)


def test_the_metric():
    check_metric(WordPrecision, content_only=True)
