"""The groups that a user puts a comparison's rows in."""

from collections.abc import Collection, Mapping, Sequence

from storyctl.errors import StoryctlError, name_some

Groups = Sequence[str] | Mapping[str, Sequence[str]]
"""`HEADING=NAME,NAME` for each group, or a dictionary from each heading to its rows' names."""


def group_of_each_row(groups: Groups, names: Collection[str]) -> dict[str, str]:
    """The heading of each row that has one, checked against the rows' `names`."""
    if isinstance(groups, Mapping):
        typed = list(groups.items())
    else:
        typed = list(map(_parsed, [groups] if isinstance(groups, str) else groups))
    headings: dict[str, str] = {}
    for heading, members in typed:
        if isinstance(members, str):
            members = [members] if members in names else list(map(str.strip, members.split(",")))
        for name in members:
            if name not in names:
                raise StoryctlError(
                    f"The group {heading} lists {name!r}, and no row has that name.",
                    hint=f"The rows are: {name_some(names, most=20)}.",
                )
            if headings.setdefault(name, heading) != heading:
                raise StoryctlError(
                    f"{name} is in both {headings[name]} and {heading}.", hint="Keep it in one."
                )
    return headings


def _parsed(group: str) -> tuple[str, str]:
    heading, _, members = map(str.strip, group.partition("="))
    if not heading or not members:
        raise StoryctlError(f"Cannot read --group {group}.", hint="Write HEADING=NAME,NAME.")
    return heading, members
