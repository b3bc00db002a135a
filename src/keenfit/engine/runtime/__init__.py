"""The runtime compiles, caches and runs kernels, on all cores."""
