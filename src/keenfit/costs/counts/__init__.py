"""This is the cost of counts at points."""
