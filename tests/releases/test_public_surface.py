"""What a release has offered stays. Add to `frozen/surface.json`, and never take from it."""

import ast
import inspect
import json
from pathlib import Path

from storyctl import api
from support.surface import option_classes

ROOT = Path(__file__).parents[2]
RELEASED = set(json.loads((ROOT / "tests" / "frozen" / "surface.json").read_text()))


def test_a_new_option_stays_out_of_the_hash_of_runs():
    owners = {name.partition(":")[0] for name in RELEASED}
    hashed = ("decoder", "fusion", "mle", "rl", "reward", "search")
    unmarked = [
        f"{owner}: --set {section}.{key}"
        for owner, section, kind in option_classes()
        for key, field in kind.model_fields.items()
        if owner in owners
        and section.startswith(hashed)
        and not (field.exclude_if or field.exclude)
    ]
    assert len(unmarked) > 200 and set(unmarked) - RELEASED == set(), "use added_option"


def test_every_module_and_public_class_opens_by_saying_what_it_is():
    undocumented = []
    for file in (file for top in ("storyctl", "plugins") for file in (ROOT / top).rglob("*.py")):
        tree = ast.parse(file.read_text("utf-8"))
        classes = [n for n in tree.body if isinstance(n, ast.ClassDef) and n.name[0] != "_"]
        undocumented += [(file.name, "the module")] * (not ast.get_docstring(tree))
        # A docstring that opens on a field's name has skipped what the class is.
        undocumented += [
            (file.name, c.name) for c in classes if (ast.get_docstring(c) or "`")[0] == "`"
        ]
    functions = filter(inspect.isfunction, (getattr(api, name) for name in api.__all__))
    assert (
        undocumented + [function.__name__ for function in functions if not function.__doc__] == []
    )
