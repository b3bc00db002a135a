"""A curvature holds the second derivatives of a cost, in the form that suits its problem."""
