"""A target turns a graph into something that runs: LLVM text or NumPy calls."""
