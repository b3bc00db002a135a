"""This is the one trust-region loop. It is written in the native subset of Python, and runs as machine code."""
