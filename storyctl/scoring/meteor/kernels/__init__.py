"""The loops that numba compiles. They allocate nothing and raise nothing: see `native`."""
