"""Files from the Hugging Face hub: the cache first, and a quick failure without a network."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from storyctl.errors import StoryctlError
from storyctl.files.hub.downloads import before_downloading
from storyctl.files.hub.failures import cannot_download
from storyctl.reporting import note

_ANSWER_SECONDS = 10


def hub_file(repository: str, *names: str, revision: str | None) -> Path:
    """The first of `names` that the repository has."""
    if path := optional_hub_file(repository, *names, revision=revision):
        return path
    raise StoryctlError(
        f"{repository} on the Hugging Face hub has no {' or '.join(names)}.",
        hint="Check the name and the revision.",
    )


def optional_hub_file(repository: str, *names: str, revision: str | None) -> Path | None:
    """The first of `names` that the repository has, or None.

    A cached file is never refreshed, so that a name keeps its fingerprint on one machine.
    """
    from huggingface_hub import hf_hub_download, try_to_load_from_cache
    from huggingface_hub.errors import EntryNotFoundError, LocalEntryNotFoundError

    try:
        cached = [try_to_load_from_cache(repository, name, revision=revision) for name in names]
    except ValueError as error:
        raise cannot_download(repository, revision, error) from error
    if found := [path for path in cached if isinstance(path, str)]:
        return Path(found[0])
    # What is neither a path nor None is the cache's record that there is no such file.
    for name in (name for name, path in zip(names, cached, strict=True) if path is None):
        require_hub(repository, revision)
        note(f"Downloading {name} of {repository}.")
        try:
            return Path(hf_hub_download(repository, name, revision=revision))
        except Exception as error:
            is_unreachable = isinstance(error, LocalEntryNotFoundError)
            if is_unreachable or not isinstance(error, EntryNotFoundError):
                raise cannot_download(repository, revision, error) from error
    return None


def require_hub(repository: str, revision: str | None) -> None:
    """Ask once whether the hub will serve this repository: a download would retry for minutes."""
    from huggingface_hub import get_hf_file_metadata, hf_hub_url
    from huggingface_hub.errors import EntryNotFoundError

    before_downloading(repository)
    try:
        url = hf_hub_url(repository, "config.json", revision=revision)
        get_hf_file_metadata(url, timeout=_ANSWER_SECONDS)
    except EntryNotFoundError:
        return
    except Exception as error:
        raise cannot_download(repository, revision, error) from error


def revision_of(hub_path: Path) -> str:
    """The commit of a file in the hub's cache, which is the name of its folder."""
    return hub_path.parent.name


@contextmanager
def quiet_transformers() -> Iterator[None]:
    """Silence the report of unused classifier weights, which is expected here."""
    from transformers.utils import logging

    verbosity, had_bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        yield
    finally:
        logging.set_verbosity(verbosity)
        if had_bars:
            logging.enable_progress_bar()
