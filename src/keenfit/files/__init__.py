"""Reading data files, and saving results."""
