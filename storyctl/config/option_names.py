"""The names of all settings, read from source code so that no plugin, nor torch, is imported.

A command validates the sections that it uses. This finds the slips in the others.
"""

import ast
from collections.abc import Iterator, Mapping
from contextlib import suppress
from difflib import get_close_matches
from functools import cache
from importlib.util import find_spec, resolve_name
from pathlib import Path
from typing import Any

from storyctl import registry

_BASE = "storyctl.options:Options"
_CORE_SECTIONS = {
    "data": "storyctl.data.dataset:DataOptions",
    "train": "storyctl.training.settings:TrainOptions",
    "search": "storyctl.search.settings:SearchOptions",
}
_PLUGIN_SECTIONS = {
    **{kind: (kind, "name") for kind in ("encoder", "fusion", "decoder", "generator")},
    **dict.fromkeys(("mle", "rl"), ("objective", "objective")),
    "describer": ("generator", "generator"),
}
"""The kind of plugin whose options each holds, and the key that chooses the plugin."""

_Class = tuple[str, ast.ClassDef]
"""A class's definition, after the name of its module."""


class _UnreadableError(Exception):
    """The options are not declared plainly enough, so that any key may be among them."""


def unknown_setting(key: str, section: Mapping[str, Any]) -> str | None:
    """What to say of a dotted key that nothing installed has. `section` is the one it is in."""
    known = []
    with suppress(_UnreadableError):
        for setting in _settings_like(key, section):
            if f"{key}.".startswith(f"{setting}."):
                return None
            known.append(setting)
        guess = "".join(
            f" Did you mean {close}?" for close in get_close_matches(key, known, 1, 0.8)
        )
        return f"Nothing installed has the setting {key}, so it has no effect.{guess}"
    return None


def _settings_like(key: str, section: Mapping[str, Any]) -> Iterator[str]:
    """The settings that `key` could be, one at a time, since each plugin costs some reading."""
    name, owner, *_ = key.split(".")
    if name in _CORE_SECTIONS:
        yield from (f"{name}.{field}" for field in _fields(_found(_CORE_SECTIONS[name])))
    elif name in _PLUGIN_SECTIONS:
        kind, chooser = _PLUGIN_SECTIONS[name]
        yield f"{name}.{chooser}"
        entries = {entry.name: entry for entry in registry.available(kind)}
        if (chosen := section.get(chooser, "none")) not in ("none", *entries):
            # It may be in a file that only other commands are given.
            raise _UnreadableError
        # A flag may choose another plugin than the file does.
        for entry in sorted(entries.values(), key=lambda e: (e.name != chosen, not e.default_for)):
            yield from (f"{name}.{field}" for field in option_names(entry))
    else:
        # Every reward is a metric too, named `reward:NAME` where a metric has its name.
        plugin = owner.removeprefix("reward:") if name == "metric" else owner
        every = [*registry.available(name), *registry.available("reward")]
        for entry in (entry for entry in every if entry.name == plugin):
            yield from (f"{name}.{owner}.{field}" for field in option_names(entry))
        if all(entry.name != plugin for entry in every):
            yield from (key.replace(f".{owner}", f".{entry.name}", 1) for entry in every)


def option_names(entry: registry.PluginEntry) -> list[str]:
    for module, definition in _lineage(_found(entry.target)):
        for node in definition.body:
            match node:
                case ast.ClassDef(name="Options"):
                    return _fields((module, node))
                case ast.Assign([ast.Name("Options")], value) | ast.AnnAssign(
                    ast.Name("Options"), _, ast.expr() as value
                ):
                    return _fields(_found(f"{module}:{ast.unparse(value)}"))
    raise _UnreadableError


def _fields(options: _Class) -> list[str]:
    statements = [node for _, definition in _lineage(options) for node in definition.body]
    if any("extra='allow'" in ast.unparse(n) for n in statements if isinstance(n, ast.Assign)):
        raise _UnreadableError
    return [
        ast.unparse(node.target)
        for node in statements
        if isinstance(node, ast.AnnAssign) and "ClassVar" not in ast.unparse(node.annotation)
    ]


def _lineage(found: _Class) -> Iterator[_Class]:
    """A class and then its bases, depth first."""
    yield found
    module, definition = found
    for base in definition.bases if f"{module}:{definition.name}" != _BASE else ():
        named = base.value if isinstance(base, ast.Subscript) else base
        if ast.unparse(named) not in ("ABC", "Generic", "nn.Module"):
            yield from _lineage(_found(f"{module}:{ast.unparse(named)}"))


def _found(target: str) -> _Class:
    """The class that `module:name` stands for, wherever that module imports it from."""
    module, _, name = target.partition(":")
    package, statements = _parsed(module)
    for node in statements:
        if isinstance(node, ast.ClassDef) and node.name == name:
            return module, node
        if isinstance(node, ast.ImportFrom):
            source = resolve_name("." * node.level + (node.module or ""), package)
            imported = {alias.asname or alias.name: alias.name for alias in node.names}
            # To look inside another library would be to import it.
            if name in imported and source.startswith(("storyctl", module.partition(".")[0])):
                return _found(f"{source}:{imported[name]}")
    raise _UnreadableError


def _parsed(module: str) -> tuple[str, list[ast.stmt]]:
    """A module's package, and its statements with those under `if TYPE_CHECKING`."""
    try:
        spec = find_spec(module)
        if spec and spec.origin:
            return spec.parent or "", _statements(Path(spec.origin).read_bytes())
    except (ImportError, OSError, SyntaxError, ValueError):
        pass
    raise _UnreadableError


@cache
def _statements(source: bytes) -> list[ast.stmt]:
    body = ast.parse(source).body
    return [inner for node in body for inner in (node.body if isinstance(node, ast.If) else [node])]
