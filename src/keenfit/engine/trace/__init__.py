"""From NumPy code to graphs."""
