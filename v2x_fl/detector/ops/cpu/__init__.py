"""The layers on a CPU, in Numba."""
