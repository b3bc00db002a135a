"""The seam between costs and the solver."""
