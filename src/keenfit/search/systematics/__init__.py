"""A systematic that changes the shape of a template may give a second minimum. These modules look for it."""
