"""No flag of any command loses a value in silence."""

import pytest
import typer

from storyctl.commands.main import make_app, warn_of_repeats


def single_flags(command, path=()):
    for option in command.params:
        if option.param_type_name == "option" and not (option.is_flag or option.multiple):
            yield path, option.opts[0]
    for name, inner in getattr(command, "commands", {}).items():
        yield from single_flags(inner, (*path, name))


def test_every_flag_that_takes_one_value_names_the_lost_one(caplog):
    by_command = {}
    for path, flag in single_flags(typer.main.get_command(make_app())):
        by_command.setdefault(path, []).append(flag)
    assert {("score",), ("train",), ("study", "export")} <= set(by_command)
    for path, flags in by_command.items():
        caplog.clear()
        warn_of_repeats(
            make_app(), [*path, *(part for f in flags for part in (f, "old", f"{f}=new"))]
        )
        assert caplog.messages == [
            f"{f} takes one value, so new counts and not old." for f in flags
        ]


@pytest.mark.parametrize(
    "flags",
    ["--split a --split a", "--metric a --metric b", "--json --json", "--set a=1 --set b=2"],
)
def test_repeats_that_lose_nothing_pass(caplog, flags):
    warn_of_repeats(make_app(), ["score", "p.json", *flags.split()])
    assert not caplog.messages


def test_a_setting_given_twice_is_named_on_the_command_line(storyctl):
    outcome = storyctl("score", "p.json", "--set", "mle.rate=1", "--set", "mle.rate=2")
    assert "Warning: --set mle.rate takes one value, so 2 counts and not 1." in outcome.stderr
