"""This is the cost of individual events."""
