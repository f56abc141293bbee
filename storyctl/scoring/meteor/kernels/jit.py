"""How the kernels are compiled."""

from typing import Any

from numba.extending import register_jitable

Record = Any
"""A structure from `layout`, passed by reference."""

Pointer = Any
"""The address of an array's first element, which can be indexed."""

# Unlike `njit`, this compiles no wrappers for Python and no copy for each constant argument.
kernel = register_jitable(error_model="numpy")
