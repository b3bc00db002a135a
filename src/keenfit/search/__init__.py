"""The search for the best minimum."""
