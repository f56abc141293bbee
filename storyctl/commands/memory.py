"""The message for a command that has run out of memory, made without importing torch."""

import re
from collections.abc import Sequence

from storyctl.errors import StoryctlError

# torch has a class for the CUDA allocator's failure, and a plain RuntimeError for the others.
_ON_GPU = re.compile(r"(CUDA|HIP|MPS|XPU)\b.* out of memory|_STATUS_ALLOC_FAILED")
_ON_CPU = re.compile(r"DefaultCPUAllocator: (can't allocate|not enough) memory")
_TRAINING = (
    "Take each batch in parts, with --set mle.accumulate=4 or rl.accumulate=4, and write fewer "
    "stories at once, with --set search.batch_size=8."
)
_ADVICE = {
    "train": f"{_TRAINING} To keep what was trained, name the run with --run.",
    "experiment": f"{_TRAINING} The runs resume.",
    "extract": "Repeat the command with --set encoder.batch_size=4; what was stored is kept.",
    "sample": "Try --set search.batch_size=1, a narrower --beam, or a smaller model.",
    "fit": "Lower the reward's batch, as in --set reward.coherence.batch_size=8.",
}


def out_of_memory(error: BaseException, arguments: Sequence[str]) -> StoryctlError | None:
    """The error to show if `error`, or what caused it, is a lack of memory on this command line."""
    command = next((word for word in arguments if word in _ADVICE), "")
    advice = _ADVICE.get(command, "Try a smaller model, or fewer stories at once.")
    if type(error).__name__ == "OutOfMemoryError" or _says(error, _ON_GPU):
        return StoryctlError(
            "The GPU ran out of memory.",
            hint=f"{advice} Check that no other job is using that GPU.",
        )
    if isinstance(error, MemoryError) or _says(error, _ON_CPU):
        return StoryctlError("This machine ran out of memory.", hint=advice)
    return out_of_memory(error.__cause__, arguments) if error.__cause__ else None


def _says(error: BaseException, pattern: re.Pattern[str]) -> bool:
    return isinstance(error, RuntimeError) and bool(pattern.search(str(error)))
