"""This package moves independent points with errors in x to their most likely true x.

Shifts in x are in units of its error, and the curve's slope, bend and distance are in units of the error of y. All the
points go in turns. In each, compiled code says for every point at which three places it needs the curve next.
"""
