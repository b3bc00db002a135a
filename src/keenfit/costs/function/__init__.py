"""This package makes a cost of a function that the user wrote."""
