"""This package takes apart whatever holds a user's numbers, into values, mask, index, unit and uncertainty."""
