"""The public functions that fit, simulate, compare and scan, each of which returns one of the results."""
