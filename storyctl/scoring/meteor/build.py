"""Writes `kernels.bc`. Run this file after any change to `kernels.py` or `layout.py`.

It needs numba. Use the oldest llvmlite that `pyproject.toml` allows, since LLVM reads the bitcode
of earlier releases but not of later ones.
"""

import hashlib
from pathlib import Path
from typing import Any

from llvmlite import binding as llvm

from storyctl.scoring.meteor.native import BITCODE, KERNELS


def source_digest() -> str:
    """Names the sources. The bitcode holds it, so that a test can tell when it is stale."""
    texts = (
        Path(__file__).with_name(name).read_text("utf-8") for name in ("layout.py", "kernels.py")
    )
    return f"sources_{hashlib.sha256(''.join(texts).encode()).hexdigest()[:16]}"


def bitcode() -> bytes:
    import numba

    # numba would vectorise for this processor alone.
    config: Any = numba.config
    config.LOOP_VECTORIZE = config.SLP_VECTORIZE = 0
    from storyctl.scoring.meteor import kernels

    machine = llvm.Target.from_default_triple().create_target_machine()
    module = llvm.parse_assembly(f"@{source_digest()} = constant i8 0")
    module.triple = machine.triple
    for name in KERNELS:
        function = getattr(kernels, name)
        part = llvm.parse_assembly(function.inspect_llvm())
        part.get_function(function.native_name).name = name
        module.link_in(part)
    for symbol in [*module.functions, *module.global_variables]:
        if not symbol.is_declaration and symbol.name not in (*KERNELS, source_digest()):
            symbol.linkage = "internal"
    # Seen whole, the kernels raise nothing, so the optimiser drops numba's error handling.
    options = llvm.create_pipeline_tuning_options(speed_level=2)
    options.loop_vectorization = options.loop_unrolling = False
    builder = llvm.create_pass_builder(machine, options)
    builder.getModulePassManager().run(module, builder)
    for symbol in [*module.functions, *module.global_variables]:
        if symbol.is_declaration and not symbol.name.startswith("llvm."):
            raise RuntimeError(f"A kernel calls {symbol.name}, which users will not have.")
    return bytes(module.as_bitcode())


if __name__ == "__main__":
    BITCODE.write_bytes(bitcode())
