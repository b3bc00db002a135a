"""These modules turn users' Python functions into models."""
