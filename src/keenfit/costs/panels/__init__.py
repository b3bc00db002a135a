"""A term describes its plot as panels, which the report draws."""
