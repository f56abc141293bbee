"""How the kernels are compiled."""

from typing import Any

import numba

Record = Any
"""A structure from `layout`, passed by reference."""

Pointer = Any
"""The address of an array's first element, which can be indexed."""

# NumPy's error model leaves out the checks that raise, and Python never calls these directly.
kernel = numba.njit(error_model="numpy", no_cpython_wrapper=True, no_cfunc_wrapper=True)
