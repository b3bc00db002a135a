"""These modules turn a cost and a request into problems for the solver, and hold the minima that it finds."""
