"""Graphs, their derivatives and their compilation. Nothing here knows any statistics."""
