"""Pretrained models, from a folder or from the Hugging Face hub.

The hub's cache is tried first, and a missing network fails quickly.
"""

import hashlib
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from pathlib import Path

from storyctl.errors import StoryctlError, first_line
from storyctl.files.text import read_json
from storyctl.reporting import holding, note
from storyctl.workspace import resolve

TOKENIZER_FILES = ("tokenizer.json", "vocab.txt", "vocab.json", "spiece.model", "tokenizer.model")
PROCESSOR_FILES = ("preprocessor_config.json", "processor_config.json")
WEIGHTS_FILE = "model.safetensors"
_INDEX = f"{WEIGHTS_FILE}.index.json"
_WEIGHT_SUFFIXES = (".safetensors", ".pth", ".pt", ".bin", ".ckpt", ".tar")

_ANSWER_SECONDS = 10

_allowed = ContextVar("downloads", default=True)

_LOG_IN = "run `hf auth login`, or set HF_TOKEN"


@dataclass(frozen=True)
class ModelSource:
    """A pretrained model's name, and the folder that holds its files.

    `revision` is the hub's commit, and None for a folder of the user's.
    """

    name: str
    folder: Path
    revision: str | None

    @property
    def identity(self) -> str:
        """The name, with enough to tell its versions apart."""
        return f"{self.name}@{self.revision[:8]}" if self.revision else self.name

    def signature(self) -> str:
        """The name, with its commit on the hub or a hash of the weights in its folder."""
        if self.revision:
            return self.identity
        digest = hashlib.sha256()
        for path in self.weight_files():
            with path.open("rb") as file:
                digest.update(hashlib.file_digest(file, "sha256").digest())
        return f"{self.name}@{digest.hexdigest()[:8]}"

    def weight_files(self) -> list[Path]:
        if not (self.folder / _INDEX).is_file():
            return [self.folder / WEIGHTS_FILE]
        shards = read_json(self.folder / _INDEX).get("weight_map", {}).values()
        return [self.folder / name for name in sorted(set(shards))]

    def fetched(self, *needs: Sequence[str], weights: bool = True, code: bool = False) -> Path:
        """The folder, once it has its weights and one file from each of `needs`.

        Only safetensors are read. The model's Python files come only with `code`.
        """
        lacks_code = code and not any(self.folder.glob("*.py"))
        if self.revision and (self._lacking(needs, weights) or lacks_code):
            self._download(weights, code)
        if lacking := self._lacking(needs, weights):
            raise StoryctlError(
                f"{self.name} is not a usable model: it has no {lacking[0]}.",
                hint="Name a hub model or a folder that transformers saved, with safetensors.",
            )
        return self.folder

    def _lacking(self, needs: Sequence[Sequence[str]], weights: bool) -> list[str]:
        absent = [file.name for file in self.weight_files() if weights and not file.is_file()]
        others = [names[0] for names in needs if not any((self.folder / n).exists() for n in names)]
        return absent + others

    def _download(self, weights: bool, code: bool) -> None:
        from huggingface_hub import snapshot_download

        require_hub(self.name, self.revision)
        note(f"Downloading {'the weights' if weights else 'the settings'} of {self.name}.")
        small = ["*.json", "*.txt", "*.model", "*.jinja", *(["*.py"] if code else [])]
        try:
            # The weights come last, so that having them means having everything.
            for patterns in [small, ["model*.safetensors"]] if weights else [small]:
                snapshot_download(
                    self.name,
                    revision=self.revision,
                    allow_patterns=patterns,
                    ignore_patterns=["*/*"],
                )
        except Exception as error:
            raise cannot_download(self.name, self.revision, error) from error


def is_local(name: str) -> bool:
    """Whether `name` is meant as a path, even if nothing is there."""
    looks_like_path = name.startswith(("/", ".", "~")) or name.count("/") > 1
    return looks_like_path or name.endswith(_WEIGHT_SUFFIXES) or resolve(name).exists()


def find_model(name: str, revision: str | None = None) -> ModelSource:
    """Find a model by its hub name or folder, downloading no more than its `config.json`."""
    if not is_local(name):
        config = hub_file(name, "config.json", revision=revision)
        return ModelSource(name, config.parent, revision_of(config))
    folder = resolve(name).expanduser()
    if not (folder / "config.json").is_file():
        raise StoryctlError(
            f"{folder} is not a model's folder: it has no config.json.",
            hint="Name a hub model, or a folder from `storyctl fit` or save_pretrained.",
        )
    return ModelSource(name, folder, None)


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


def downloads_allowed(allowed: bool) -> AbstractContextManager[None]:
    return holding(_allowed, allowed)


def before_downloading(name: str) -> None:
    """Call this before a download. It raises `StoryctlError` if downloads are switched off."""
    if not _allowed.get():
        raise StoryctlError(
            f"The cache lacks {name}.",
            hint="Add --download, on a machine that has the network and shares this cache.",
        )


def cannot_download(repository: str, revision: str | None, error: BaseException) -> StoryctlError:
    from huggingface_hub.errors import LocalEntryNotFoundError

    # The library reports most failures as a gap in its cache, with the real one behind it.
    if isinstance(error, LocalEntryNotFoundError) and error.__cause__:
        error = error.__cause__
    reason, hint = _explained(repository, revision, error)
    return StoryctlError(f"Cannot get {repository} from the Hugging Face hub: {reason}.", hint=hint)


def _explained(repository: str, revision: str | None, error: BaseException) -> tuple[str, str]:
    from huggingface_hub import errors

    elsewhere = (
        f"run `hf download {repository}` on a machine that shares this one's cache, or copy the "
        "model's folder here and name that instead."
    )
    status = error.response.status_code if isinstance(error, errors.HfHubHTTPError) else None
    if isinstance(error, errors.GatedRepoError):
        return "it is gated", f"Accept its terms on its page at the hub, and then {_LOG_IN}."
    if isinstance(error, errors.RevisionNotFoundError):
        return (
            f"it has no revision {revision}",
            "Name one of its branches, tags or commits, or leave the revision out.",
        )
    if isinstance(error, errors.RepositoryNotFoundError) or status == 404:
        return "there is no such public model", f"Check the name. If it is private, {_LOG_IN}."
    if isinstance(error, errors.HFValidationError):
        return "that is not a model's name", "Write it as OWNER/NAME, or give a folder's path."
    if status == 429:
        return (
            "this machine has made too many requests",
            f"Wait some minutes and repeat the command. For a higher limit, {_LOG_IN}.",
        )
    if status in (401, 403):
        return f"access was refused ({status})", f"Check the name and your token: {_LOG_IN}."
    if status:
        return f"the hub answered {status}", "Repeat the command later."
    if isinstance(error, errors.OfflineModeIsEnabled):
        return "HF_HUB_OFFLINE is set, and the cache lacks it", f"Unset that, or {elsewhere}"
    if isinstance(error, OSError) and error.filename:
        return first_line(error), "Check the cache's permissions and free space, or set HF_HOME."
    return (
        f"it cannot be reached ({type(error).__name__})",
        f"Check the network. If this machine is offline, {elsewhere}",
    )
