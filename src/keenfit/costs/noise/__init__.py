"""A noise model says how data scatters about a prediction. It gives the loss, toys, pulls and goodness of a term."""
