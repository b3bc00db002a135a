"""This package draws from the posterior, by emcee on the compiled likelihood.

The prior is flat inside the limits, times the constraints. An unknown scale of the errors has Jeffreys's.
"""
