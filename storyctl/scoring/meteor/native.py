"""Compiles the kernels with numba once, and afterwards runs them without importing numba.

numba's own cache would cost over half a second in every process, more than scoring a whole test
set, and it keeps pickles beside the source. Its code generator, llvmlite, loads in a tenth of that.
"""

import ctypes
import hashlib
import mmap
import zlib
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Any

import llvmlite
import numpy as np
from llvmlite import binding as llvm
from numpy.typing import NDArray

from storyctl.errors import StoryctlError
from storyctl.files.atomic import atomic_path
from storyctl.files.cache import cache_folder
from storyctl.reporting import progress, warn

_KERNELS = ("align_items", "hash_lines")

_CHECKSUM_BYTES = 4


def call(kernel: str, *arguments: NDArray[Any] | int) -> int:
    """Run a function of `kernels`. Arrays must be of the types it names."""
    addresses, _owner = load()
    values = [*map(_as_in_c, arguments)]
    return int(ctypes.CFUNCTYPE(ctypes.c_int64, *map(type, values))(addresses[kernel])(*values))


@cache
def load() -> tuple[dict[str, int], object]:
    """Each kernel's address, and the object that keeps its code alive."""
    require_executable_memory()
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    name = f"kernels-{_fingerprint()}.bin"
    if (code := read_cached(name)) and (linked := _link(code)):
        return linked
    with progress("Compiling METEOR (first run only)"):
        compiled = _compile()
        try:
            code = _object_code(compiled)
        except (AttributeError, RuntimeError, TypeError):  # llvmlite's interface often changes.
            code = None
    if code and (linked := _link(code)):
        write_cached(name, code)
        return linked
    warn("With this version or set-up of numba, METEOR is compiled anew in every run.")
    return {kernel: function.address for kernel, function in compiled.items()}, compiled


def require_executable_memory() -> None:
    """Some security policies forbid code made at run time, and LLVM would crash on them."""
    try:
        llvm.check_jit_execution()
    except OSError as error:
        raise StoryctlError(
            "METEOR is compiled at run time, which this system's security policy forbids.",
            hint="Allow Python executable memory, or leave METEOR out with --metric.",
        ) from error


def _as_in_c(value: NDArray[Any] | int) -> ctypes.c_void_p | ctypes.c_int64:
    if not isinstance(value, np.ndarray):
        return ctypes.c_int64(value)
    if not (value.flags.c_contiguous and value.flags.aligned):
        raise ValueError("a kernel needs contiguous, aligned arrays")
    return ctypes.c_void_p(value.ctypes.data)


def _machine() -> llvm.TargetMachine:
    # No CPU is named, so machines that share a cache folder can share the code.
    return llvm.Target.from_triple(llvm.get_process_triple()).create_target_machine(jit=True)


def _link(code: memoryview) -> tuple[dict[str, int], object] | None:
    """As `load`, or None if the code lacks a kernel."""
    engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), _machine())
    engine.add_object_file(llvm.ObjectFileRef.from_data(bytes(code)))
    engine.finalize_object()
    addresses = {kernel: engine.get_function_address(kernel) for kernel in _KERNELS}
    return (addresses, engine) if all(addresses.values()) else None


def _fingerprint() -> str:
    package = Path(__file__).parent
    digest = hashlib.sha256(f"{llvm.get_process_triple()} {llvmlite.__version__}".encode())
    for source in [package / "layout.py", package / "kernels.py", Path(__file__)]:
        digest.update(source.read_bytes())
    return digest.hexdigest()[:16]


def _compile() -> dict[str, Any]:
    import numba

    config: Any = numba.config
    if config.DISABLE_JIT:
        raise StoryctlError("METEOR cannot be compiled.", hint="Unset NUMBA_DISABLE_JIT.")
    # numba would vectorise for this CPU, in ways (Arm's SVE) that a plain one cannot express.
    chosen, config.LOOP_VECTORIZE = config.LOOP_VECTORIZE, 0
    try:
        from storyctl.scoring.meteor import kernels
    finally:
        config.LOOP_VECTORIZE = chosen
    return {kernel: getattr(kernels, kernel) for kernel in _KERNELS}


def _object_code(compiled: dict[str, Any]) -> memoryview | None:
    """The kernels as one object file, or None if they call into numba's or Python's runtime."""
    machine, module = _machine(), llvm.parse_assembly("")
    module.triple = machine.triple
    for kernel, function in compiled.items():
        part = llvm.parse_assembly(function.inspect_llvm())
        part.get_function(function.native_name).name = kernel
        module.link_in(part)
    symbols = [*module.functions, *module.global_variables]
    for symbol in symbols:
        if not symbol.is_declaration and symbol.name not in compiled:
            symbol.linkage = "internal"
    # Seen whole, the kernels raise nothing, so the optimiser drops numba's error handling.
    builder = llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options(speed_level=2))
    builder.getModulePassManager().run(module, builder)
    for symbol in [*module.functions, *module.global_variables]:
        if symbol.is_declaration and not symbol.name.startswith("llvm."):
            return None
    return memoryview(machine.emit_object(module))


def hash_lines(text: bytes) -> NDArray[np.int64]:
    """Hash the phrase on each line. What follows the last line break is ignored."""
    characters = np.frombuffer(text, np.uint8)
    hashes = np.empty(np.count_nonzero(characters == ord("\n")), np.int64)
    call("hash_lines", characters, len(characters), hashes)
    return hashes


def hash_words(words: Sequence[str]) -> NDArray[np.int64]:
    return hash_lines("\n".join([*words, ""]).encode())


def read_cached(name: str) -> memoryview | None:
    """What `write_cached` stored under `name`, unless it is missing or damaged."""
    path = _path(name)
    try:
        with path.open("rb") as file:
            stored = memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))
    except OSError:
        return None
    except ValueError:  # An empty file cannot be mapped.
        stored = memoryview(b"")
    content = stored[:-_CHECKSUM_BYTES]
    # Compiled code trusts these bytes, so every one of them is checked.
    if content and stored[-_CHECKSUM_BYTES:] == _checksum(content):
        return content
    warn(f"{path} is damaged, so it is being rebuilt.")
    return None


def write_cached(name: str, content: memoryview) -> None:
    """Store `content` if the folder allows. Of jobs that race, any may win."""
    try:
        with atomic_path(_path(name)) as temporary, temporary.open("wb") as file:
            file.write(content)
            file.write(_checksum(content))
    except (StoryctlError, OSError):
        warn(
            f"Cannot write {_path(name)}, so every run will rebuild it. "
            "Set STORYCTL_CACHE to a writable folder."
        )


def _path(name: str) -> Path:
    return cache_folder() / "meteor" / name


def _checksum(content: memoryview) -> bytes:
    return zlib.crc32(content).to_bytes(_CHECKSUM_BYTES, "little")
