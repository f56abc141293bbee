"""Checks that every model which some settings or a recipe will ask for is at hand."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from storyctl import registry
from storyctl.commands.doctor import Check
from storyctl.commands.experiment.recipe import TableOptions
from storyctl.config import Config
from storyctl.features.encoding import build_encoder
from storyctl.records import Story
from storyctl.reporting import quietly
from storyctl.rewards import RewardContext, choose_rewards
from storyctl.scoring.measurement import choose_metrics
from storyctl.storage.encoder import DESCRIPTIONS, EncoderRecord
from storyctl.training.method import choose_method, decoder_name

# A reward may choose its model by whether there are enough stories to fit it on.
_MANY_STORIES = [Story(id="", sentences=("We left.", "We came back."))] * 100_000


def needs_checks(systems: Mapping[str, Config], tables: Sequence[TableOptions]) -> list[Check]:
    """`systems` holds each one's settings by its name."""
    checks = list(_encoder_checks(systems.values()))
    for name, config in systems.items():
        checks.append(Check(f"system {name}", "train, sample", partial(_system, config)))
    options = next(iter(systems.values())).section("metric")
    for name in dict.fromkeys(metric for table in tables for metric in table.metrics):
        checks.append(Check(f"metric {name}", "its table", partial(_metric, name, options)))
    return checks


def _encoder_checks(systems: Iterable[Config]) -> Iterator[Check]:
    distinct: list[dict[str, Any]] = []
    for config in systems:
        decoder = registry.load("decoder", decoder_name(config))
        reads_features = set(decoder.streams) - {DESCRIPTIONS}
        if reads_features and (options := config.section("encoder")) not in distinct:
            distinct.append(options)
    for options in distinct:
        name = str(options.pop("name", registry.default_name("encoder", "extract")))
        yield Check(f"encoder {name}", "extract", partial(_encoder, name, options))


def _encoder(name: str, options: Mapping[str, Any]) -> str:
    record = EncoderRecord.of(name, build_encoder(name, options))
    return f"{record.description}, fingerprint {record.fingerprint}"


def _system(config: Config) -> str:
    method = choose_method(config)
    decoder = method.decoder
    with registry.plugin_errors("decoder", decoder.name):
        decoder.cls.check(decoder.options)
    typed = [term.name for term in method.rewards] + list(_reranking(config))
    fitting = RewardContext(stories=_MANY_STORIES, folder=Path())
    for term in choose_rewards(typed, config.section("reward")):
        term.check(fitting)
    with quietly():
        for term in choose_rewards(typed, config.section("reward")):
            if getattr(term.reward.options, "model", None) is None:
                term.check(RewardContext(stories=(), folder=Path()))
        for select in {stage.options.select for stage in method.stages.values()} - {
            "loss",
            "reward",
        }:
            _metric(select, method.metric_options)
    model = getattr(decoder.options, "model", None)
    return method.description + (f", on {model}" if model else "")


def _reranking(config: Config) -> Sequence[str]:
    rewards = config.section("search").get("rerank", ())
    return [rewards] if isinstance(rewards, str) else list(rewards)


def _metric(name: str, options: Mapping[str, Any]) -> str:
    with quietly():
        metrics = choose_metrics([name], options, defaults=())
    for chosen in metrics:
        chosen.metric.check()
    return "ready"
