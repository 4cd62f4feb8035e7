"""The fused CPU backend: a Numba time loop over vector routines, with no Python between steps."""
