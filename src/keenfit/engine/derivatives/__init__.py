"""These modules differentiate graphs, and functions that can only be called."""
