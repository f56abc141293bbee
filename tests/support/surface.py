"""The public surface of the installed storyctl, as a set of names."""

import inspect

from typer.main import get_command

from storyctl import api, hookspecs, registry, testing
from storyctl.commands.main import make_app
from storyctl.data.dataset import DataOptions
from storyctl.training.settings import TrainOptions


def flags(command, path="storyctl"):
    yield from (f"{path} {flag}" for p in command.params for flag in p.opts if flag[0] == "-")
    for name, inner in getattr(command, "commands", {}).items():
        yield from flags(inner, f"{path} {name}")


def names(module):
    for name in module.__all__:
        yield f"{module.__name__}.{name}"
        if inspect.isfunction(offered := getattr(module, name)):
            yield from (f"{name}({key})" for key in inspect.signature(offered).parameters)
        elif inspect.isclass(offered):
            members = (*vars(offered), *inspect.get_annotations(offered))
            yield from (f"{name}.{key}" for key in members if not key.startswith(("_", "model_")))


def built_ins():
    return [entry for entry in registry.discover() if entry.distribution == registry.BUILT_IN]


def option_classes():
    """Each class of options, after its owner and the start of its `--set` keys."""
    yield from (("core", "data", DataOptions), ("core", "train", TrainOptions))
    yield "core", "search", api.SearchOptions
    for entry in (entry for entry in built_ins() if entry.kind != "reader"):
        kind = registry.load(entry.kind, entry.name)
        sections = {"reward": f"reward.{entry.name}", "metric": f"metric.{entry.name}"}
        section = kind.stage if entry.kind == "objective" else sections.get(entry.kind, entry.kind)
        yield entry.name, section, kind.Options


def surface():
    objectives = [entry.name for entry in built_ins() if entry.kind == "objective"]
    return {
        # The core reads this one, before it knows whose options the others are.
        *(f"{name}: --set rl.objective" for name in objectives),
        *flags(get_command(make_app())),
        *names(api),
        *names(testing),
        *(name for name in vars(hookspecs) if name.startswith("storyctl_")),
        *(f"{entry.kind} {entry.name}" for entry in built_ins()),
        *(f"{o}: --set {s}.{key}" for o, s, kind in option_classes() for key in kind.model_fields),
    }
