"""What a release has offered stays. Add to `frozen/surface.json`, and never take from it."""

import inspect
import json
from pathlib import Path

from typer.main import get_command

from storyctl import api, hookspecs, registry, testing
from storyctl.cli.main import app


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


def surface():
    built_ins = (e for e in registry.discover() if e.distribution == registry.BUILT_IN)
    return {
        *flags(get_command(app)),
        *names(api),
        *names(testing),
        *(name for name in vars(hookspecs) if name.startswith("storyctl_")),
        *(f"{entry.kind} {entry.name}" for entry in built_ins),
    }


def test_no_name_argument_flag_hook_or_plugin_has_gone():
    released = json.loads((Path(__file__).parent / "frozen" / "surface.json").read_text())
    assert len(released) > 300 and set(released) - surface() == set()
