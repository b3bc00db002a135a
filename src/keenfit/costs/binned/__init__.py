"""This is the cost of a histogram."""
