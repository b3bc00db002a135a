"""These modules draw candidate starts of the right size for the data."""
