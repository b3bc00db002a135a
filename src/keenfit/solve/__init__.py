"""The solver minimises problems and finds their errors. It knows no cost and no model."""
