"""Users' Python functions as models."""
