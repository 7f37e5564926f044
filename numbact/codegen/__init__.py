"""From Python to machine code: compiling with Numba, and the compile cache."""
