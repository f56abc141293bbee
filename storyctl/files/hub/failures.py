"""Why the Hugging Face hub did not give a model, and what to do about it."""

from storyctl.errors import StoryctlError, first_line

_LOG_IN = "run `hf auth login`, or set HF_TOKEN"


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
