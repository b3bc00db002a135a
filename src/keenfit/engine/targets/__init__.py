"""From graphs to something that runs: LLVM text or NumPy calls."""
