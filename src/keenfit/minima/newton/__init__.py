"""From a start to a minimum, by Newton's method."""
