"""Naming the systems that `compare` is given, and gathering the seeds of each."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import combinations
from os import PathLike
from pathlib import Path
from typing import Any

from storyctl.data.choices import taking_system
from storyctl.data.published import SeveralSystemsError
from storyctl.data.stories import StoryFile
from storyctl.errors import StoryctlError
from storyctl.records import Story
from storyctl.reporting import note, warn
from storyctl.scoring.inputs import ScoresGivenError, Source, open_predictions
from storyctl.scoring.signature import differences
from storyctl.storage.runs import PREDICTIONS_FILE, Run
from storyctl.workspace import resolve

Systems = Sequence[Source] | Mapping[str, Source | Sequence[Source]]
"""A list of predictions, or a dictionary from each system's name to its predictions.

A list of predictions under one name holds that system's seeds.
"""


def open_systems(systems: Systems, split: str | None = None) -> dict[str, list[StoryFile]]:
    """Each system's name, and its predictions for each seed. A run gives those about `split`."""
    if isinstance(systems, str | PathLike):
        systems = [systems]
    if isinstance(systems, Mapping):
        groups = {name: _seeds(sources) for name, sources in systems.items()}
    else:
        groups = _named_groups(systems)
    opened: dict[str, list[StoryFile]] = {}
    results: list[ScoresGivenError] = []
    for name, sources in groups.items():
        for source in sources:
            try:
                file = open_predictions(source, name=name, split=split)
                opened.setdefault(name, []).append(file)
            except ScoresGivenError as result:
                results.append(result)
            except SeveralSystemsError as table:
                if len(sources) > 1 or {*opened, *groups}.intersection(table.systems):
                    raise
                opened |= _each_system(source, table.systems)
    if results:
        raise _explained(results)
    for name, seeds in opened.items():
        _mention_repeated_seeds(name, seeds)
    return opened


def _each_system(source: Source, systems: Sequence[str]) -> list[tuple[str, list[StoryFile]]]:
    found = []
    for system in systems:
        with taking_system(system):
            file = open_predictions(source)
        found.append((system, [replace(file, name=f"{file.name} ({system})")]))
    return found


def _mention_repeated_seeds(name: str, seeds: Sequence[StoryFile]) -> None:
    for (first, one), (second, other) in combinations(enumerate(seeds, start=1), 2):
        if one.stories == other.stories:
            warn(
                f"Seeds {first} and {second} of {name} hold the same stories ({one.name} and "
                f"{other.name}). They count twice, which distorts the mean and the standard "
                "deviation. Name each seed's own file once."
            )
            return


def _seeds(sources: Any) -> list[Source]:
    if isinstance(sources, list | tuple) and sources and not isinstance(sources[0], Story):
        return list(sources)
    return [sources]


def _named_groups(sources: Sequence[Source]) -> dict[str, list[Source]]:
    """`NAME=PATH`s with one name are seeds, and so are runs that differ in nothing else."""
    groups: list[tuple[str | None, list[Source]]] = []
    by_key: dict[tuple[str, str], list[Source]] = {}
    seeds: set[tuple[str, int]] = set()
    for number, source in enumerate(sources, start=1):
        name, key = None, ("alone", str(number))
        if not isinstance(source, str | PathLike):
            name = f"system-{number}"
        elif "=" in str(source) and not resolve(source).exists():
            name, _, source = str(source).partition("=")
            key = ("named", name)
            if not name or not source:
                raise StoryctlError(f"Cannot read {name}={source}.", hint="Write NAME=FILE.")
        elif Run.exists(resolve(source)):
            run = Run.open(resolve(source)).manifest
            # A second run with the same seed is a repeat, not a further sample.
            key = key if (run.system, run.seed) in seeds else ("run", run.system)
            seeds.add((run.system, run.seed))
        if key not in by_key:
            groups.append((name, by_key.setdefault(key, [])))
        by_key[key].append(source)

    named = dict(zip(_distinct_names(groups), (members for _, members in groups), strict=True))
    for name, members in named.items():
        if len(members) > 1:
            note(f"{name}: {len(members)} seeds ({', '.join(map(str, members))}).")
    return named


def _distinct_names(groups: list[tuple[str | None, list[Source]]]) -> list[str]:
    short = [name or _short_name(members) for name, members in groups]
    uses = Counter(short)
    names: list[str] = []
    for name, (given, members) in zip(short, groups, strict=True):
        name = name if given or uses[name] == 1 else str(members[0])
        while name in names:
            name += " (again)"
        names.append(name)
    return names


def _short_name(members: list[Source]) -> str:
    first, *others = (_stem(Path(str(member))) for member in members)
    if not others:
        return first
    shared = first
    while not all(other.startswith(shared) for other in others):
        shared = shared[:-1]
    return re.sub(r"[-_. ]*(seed|(?<=[-_.])s)?[-_=]?[0-9]*$", "", shared) or first


def _stem(path: Path) -> str:
    if path.name == PREDICTIONS_FILE and path.parent.name:
        return path.parent.name
    return (resolve(path).resolve().name if resolve(path).is_dir() else path.stem) or str(path)


def _explained(results: list[ScoresGivenError]) -> StoryctlError:
    for other in results[1:]:
        if found := differences(results[0].signature, other.signature):
            return StoryctlError(
                f"These results cannot be compared: {'; '.join(found)}.",
                hint="Give compare the predictions files, and it scores them all in one way.",
            )
    return results[0]
