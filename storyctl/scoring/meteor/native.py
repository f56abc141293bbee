"""Runs the kernels as machine code, which llvmlite makes once from `kernels.bc`.

That file is `kernels.py` as LLVM bitcode, which suits any 64-bit processor. It comes with the
package because numba takes many seconds to write it: see `build.py`.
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
from storyctl.reporting import warn

KERNELS = ("align_items", "hash_lines")
BITCODE = Path(__file__).with_name("kernels.bc")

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
    bitcode, triple = BITCODE.read_bytes(), llvm.get_process_triple()
    # No CPU is named, so machines that share a cache folder can share the code.
    machine = llvm.Target.from_triple(triple).create_target_machine(jit=True)
    digest = hashlib.sha256(f"{triple} {llvmlite.__version__}".encode() + bitcode)
    name = f"kernels-{digest.hexdigest()[:16]}.bin"
    code = read_cached(name)
    if code is None:
        module = llvm.parse_bitcode(bitcode)
        module.triple, module.data_layout = triple, str(machine.target_data)
        code = memoryview(machine.emit_object(module))
        write_cached(name, code)
    engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), machine)
    engine.add_object_file(llvm.ObjectFileRef.from_data(bytes(code)))
    engine.finalize_object()
    return {kernel: engine.get_function_address(kernel) for kernel in KERNELS}, engine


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
