"""The likelihood of a histogram, and Poisson statistics."""
