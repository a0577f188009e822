"""SECOND on a CPU, in Numba."""
