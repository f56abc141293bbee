"""Checks a command line's flags and values without running it."""

import shlex
from contextlib import suppress
from itertools import pairwise

from make_reference import option_classes
from typer.main import get_command

from storyctl import registry
from storyctl.api import StoryctlError
from storyctl.commands.main import make_app
from storyctl.comparison.controls import chosen_controls
from storyctl.config import SECTIONS, Config
from storyctl.rewards import choose_rewards
from storyctl.scoring.measurement import choose_metrics
from storyctl.scoring.protocols import PROTOCOLS

CHECKS = {
    "--decoder": lambda name: registry.load("decoder", name),
    "--encoder": lambda name: registry.load("encoder", name),
    "--fusion": lambda name: registry.load("fusion", name),
    "--generator": lambda name: registry.load("generator", name),
    "--objective": lambda name: registry.load("objective", name),
    "--reward": lambda name: choose_rewards([name], {}),
    "--rerank": lambda name: choose_rewards([name], {}),
    "--metric": lambda name: choose_metrics([name], {}, defaults=()),
    "--control": lambda name: chosen_controls([name], None),
    "--protocol": PROTOCOLS.__getitem__,
    "--set": lambda assignment: check_setting(assignment),
}


def check_setting(assignment):
    """Some class of options under that section must take the value."""
    section, _, key = assignment.partition("=")[0].rpartition(".")
    values = Config().with_assignments([assignment]).section(section.partition(".")[0])
    values = values[section.partition(".")[2]] if "." in section else values
    # A reward's options serve it as a metric too. A describer and a judge take a generator's.
    names = {
        section,
        section.replace("metric.", "reward."),
        section.replace("describer", "generator"),
        section.replace("metric.judge", "generator"),
    }
    for _, owned, kind in option_classes():
        if owned in names and key in kind.model_fields:
            with suppress(ValueError):
                return kind.__pydantic_validator__.validate_assignment(
                    kind.model_construct(), key, values[key]
                )
    raise StoryctlError(f"No options under {', '.join(SECTIONS)} take it.")


def faults_in(line):
    words, command = shlex.split(line, comments=True)[1:], get_command(make_app())
    while hasattr(command, "commands"):
        command = command.commands[words.pop(0)]
    attempts = [(line, lambda words: command.make_context("storyctl", words), list(words))]
    attempts += [(f"{f} {v}", CHECKS[f], v) for f, v in pairwise(words) if f in CHECKS]
    faults = []
    for name, check, value in attempts:
        try:
            check(value)
        except Exception as error:
            faults.append(f"{name}: {error}")
    return faults
