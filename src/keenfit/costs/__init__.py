"""Costs join a model to data. Each checks its input, gives the solver an objective, and can simulate itself."""
