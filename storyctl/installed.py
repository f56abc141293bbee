"""The message for a package that a light installation of storyctl lacks."""

import re
from importlib.metadata import PackageNotFoundError, requires

from storyctl.errors import StoryctlError

INSTALL_HINT = "Run `pip install .` in storyctl's folder, which adds all the packages that it uses."
_PACKAGE_OF = {"PIL": "pillow", "ot": "pot", "google": "protobuf"}


def missing_package(error: BaseException | None) -> StoryctlError | None:
    """The error to show if `error`, or what caused it, is the lack of a dependency."""
    if error is None:
        return None
    if isinstance(error, ModuleNotFoundError) and error.name:
        package = _PACKAGE_OF.get(error.name, error.name.replace("_", "-"))
        if package in _required():
            return StoryctlError(
                f"This needs the package {package}, which is not installed.",
                hint=f"{INSTALL_HINT} `pip install {package}` adds this one alone.",
            )
    return missing_package(error.__cause__)


def _required() -> set[str]:
    try:
        lines = requires("storyctl") or []
    except PackageNotFoundError:
        return set()
    return {re.split(r"[^\w-]", line)[0] for line in lines if "extra" not in line}
