"""This is the cost of passes among trials."""
