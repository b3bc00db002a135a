"""These modules hold the jobs of ``record_fits.py``, the questions that it asks, and its comparison."""
