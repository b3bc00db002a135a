"""These objectives are built from kernels, from sums of other objectives, or from data that stays in pieces."""
