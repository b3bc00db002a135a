"""This package writes a result as a JSON file, and reads it back."""
