"""The flags, settings and Python names that the installed storyctl offers."""

import inspect
from dataclasses import fields, is_dataclass

from make_reference import option_classes

from storyctl import api, registry, testing


def flags(command):
    """Those of the command, and of the commands below it."""
    found = {flag for p in command.params for flag in (*p.opts, *p.secondary_opts)}
    return found.union(["--help"], *map(flags, getattr(command, "commands", {}).values()))


def python_names():
    """The public names, with their members and keywords, and the hooks."""
    found = {name for name in vars(registry) if name.startswith("storyctl_")}
    for module in (api, testing):
        for name in module.__all__:
            found |= {name, *_inner_names(getattr(module, name))}
    return found


def _inner_names(offered):
    if inspect.isfunction(offered):
        yield from inspect.signature(offered).parameters
    elif inspect.isclass(offered):
        yield from (field.name for field in fields(offered)) if is_dataclass(offered) else ()
        for base in offered.__mro__:
            if base.__module__.startswith("storyctl"):
                yield from inspect.get_annotations(base)
                for name, member in vars(base).items():
                    yield name
                    yield from _inner_names(member) if inspect.isfunction(member) else ()


def settings():
    """Every dotted key that some built-in takes."""
    found = {
        f"{section}.{key}" for _, section, kind in option_classes() for key in kind.model_fields
    }
    # A reward's options serve it as a metric too, and a describer's are a generator's.
    for own, other in (("reward.", "metric."), ("generator.", "describer.")):
        found |= {other + key.removeprefix(own) for key in found if key.startswith(own)}
    # The core reads these, before it knows whose options the others are.
    choices = [f"{section}.name" for section in ("encoder", "fusion", "decoder", "generator")]
    return found.union(choices, ["mle.objective", "rl.objective"])
