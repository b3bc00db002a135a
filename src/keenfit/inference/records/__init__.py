"""A record is what stands behind a result: a fit with its data, or the numbers that were saved."""
