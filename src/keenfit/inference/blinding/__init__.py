"""Blind parameters. The fit itself is the ordinary one, and all that leaves it passes one gate."""
