"""Checks of the installation."""

import os
import tempfile
import zipfile
from collections import defaultdict
from collections.abc import Iterator
from functools import partial
from importlib.util import find_spec
from pathlib import Path

from storyctl import errors, registry
from storyctl.commands.doctor import Check
from storyctl.errors import StoryctlError, counted, first_line, missing_package, name_some
from storyctl.files.cache import cache_folder
from storyctl.scoring.java import (
    INSTALL_HINT,
    METEOR_JAR,
    METEOR_PARAPHRASES,
    REINSTALL_HINT,
    SPICE_JAR,
    java_job,
    packaged,
)
from storyctl.scoring.reference import CORENLP_HINT, corenlp_jars, spice_entry_point

JAVA_TIMEOUT = 15.0


def installation_checks(corenlp: Path | None) -> list[Check]:
    return [
        Check("device", "extract, train, sample", _device),
        Check("cache", "quick repeats", _cache, required=False),
        Check("models", "work without a network", _models, required=False),
        *_optional_needs(),
        Check("meteor", "METEOR", _meteor),
        Check("java", "SPICE, reference engine", _java, required=False),
        Check("spice", "SPICE", partial(_spice, corenlp), required=False),
        Check("built-ins", "every command", _built_ins),
        Check("plugins", "their own features", _plugins, required=False),
    ]


def _device() -> str:
    try:
        import torch

        from storyctl.models.device import best_device

        device = best_device()
        # A GPU can be visible and still lack kernels in this build of PyTorch.
        torch.ones(1, device=device).sum().item()
    except Exception as error:
        raise missing_package(error) or StoryctlError(
            f"PyTorch does not work: {first_line(error)}",
            hint="Install the build for this machine from https://pytorch.org/get-started.",
        ) from error
    if device.type != "cuda":
        threads = counted(torch.get_num_threads(), "thread")
        return f"{device.type}, {threads}, torch {torch.__version__}"
    gpus = map(torch.cuda.get_device_properties, range(torch.cuda.device_count()))
    names = ", ".join(f"{gpu.name} ({gpu.total_memory / 2**30:.0f} GiB)" for gpu in gpus)
    return f"cuda, {names}, torch {torch.__version__}"


def _cache() -> str:
    folder = cache_folder().absolute()
    existing = next(path for path in (folder, *folder.parents) if os.path.lexists(path))
    try:
        tempfile.TemporaryFile(dir=existing).close()
    except OSError as error:
        raise StoryctlError(
            f"Cannot write to {folder}: {error.strerror}.",
            hint="Set STORYCTL_CACHE to a folder that you can write to.",
        ) from error
    return str(folder)


def _models() -> str:
    from huggingface_hub.constants import HF_HUB_CACHE

    weights = (
        file
        for pattern in ("*.safetensors", "*.bin")
        for file in Path(HF_HUB_CACHE).glob(f"models--*/snapshots/*/{pattern}")
    )
    folders = {file.parents[2].name for file in weights if file.exists()}
    names = sorted(name.removeprefix("models--").replace("--", "/") for name in folders)
    return f"{HF_HUB_CACHE} has the weights of {name_some(names, most=12) or 'no model'}"


def _optional_needs() -> Iterator[Check]:
    # A plugin that does not load is reported by a check of its own.
    for entry in (entry for entry in registry.available("reward") if not _fault_of(entry)):
        kind = registry.load("reward", entry.name)
        for name, probe in getattr(kind, "optional_needs", dict)().items():
            yield Check(name, entry.name, probe, required=False)


def _meteor() -> str:
    jar = packaged(METEOR_JAR)
    packaged(METEOR_PARAPHRASES)
    _require_whole(jar, hint=REINSTALL_HINT)
    try:
        import llvmlite

        from storyctl.scoring.meteor.native import require_executable_memory
    except (ImportError, OSError) as error:
        raise StoryctlError(
            f"llvmlite does not work: {first_line(error)}",
            hint="Run `pip install --force-reinstall llvmlite`.",
        ) from error
    require_executable_memory()
    return f"llvmlite {llvmlite.__version__}, tables in {jar.parent}"


def _java() -> str:
    with java_job("`java -version`", timeout=JAVA_TIMEOUT) as job:
        try:
            version = job.major_version()
        except StoryctlError as error:
            raise StoryctlError(error.message, hint=INSTALL_HINT) from error
        if version is None or version < 8:
            raise job.failure("does not report Java 8 or newer", hint=INSTALL_HINT)
    return f"Java {version} at {job.java}"


def _spice(corenlp: Path | None) -> str:
    _require_whole(packaged(SPICE_JAR), hint=REINSTALL_HINT)
    jars = corenlp_jars(corenlp)
    for jar in jars:
        _require_whole(jar, hint=CORENLP_HINT)
    with java_job("SPICE's Java", timeout=JAVA_TIMEOUT) as job:
        spice_entry_point(job)
    return f"CoreNLP 3.6.0 in {jars[0].parent}"


def _require_whole(jar: Path, *, hint: str) -> None:
    if not zipfile.is_zipfile(jar):
        raise StoryctlError(f"{jar} is damaged or cut short.", hint=hint)


def _built_ins() -> str:
    entries = [entry for entry in registry.discover() if entry.distribution == registry.BUILT_IN]
    if not entries:
        raise StoryctlError("None is registered.", hint="Install storyctl with `pip install .`.")
    return _load_all(entries)


def _plugins() -> str:
    entries = [entry for entry in registry.discover() if entry.distribution != registry.BUILT_IN]
    return _load_all(entries) if entries else "none from other packages"


def _load_all(entries: list[registry.PluginEntry]) -> str:
    faults = [(entry, fault) for entry in entries if (fault := _fault_of(entry))]
    if faults and not find_spec("torch"):
        raise StoryctlError(
            f"{counted(len(faults), 'plugin')} cannot load without torch or other packages.",
            hint=errors.INSTALL_HINT,
        )
    if faults:
        distributions = sorted({entry.distribution for entry, _ in faults})
        # One library that fails, as torch does under a low `ulimit -v`, takes many plugins along.
        by_cause = defaultdict(list)
        for _, fault in faults:
            by_cause[fault.rpartition(" does not load: ")[2]].append(fault)
        lines = (
            first + f" ({counted(len(others), 'more plugin')} likewise)" * bool(others)
            for first, *others in by_cause.values()
        )
        is_capped = any("failed to map segment" in cause for cause in by_cause)
        raise StoryctlError(
            "\n".join(lines),
            hint="Raise this job's limit on virtual memory (ulimit -v)."
            if is_capped
            else f"Repair or reinstall {', '.join(distributions)}.",
        )
    return f"{counted(len(entries), 'plugin')} loaded"


def _fault_of(entry: registry.PluginEntry) -> str | None:
    if entry.error:
        return f"{entry.name} from {entry.distribution} is broken: {entry.error}"
    try:
        registry.load(entry.kind, entry.name)
    except StoryctlError as error:
        return error.message
    return None
