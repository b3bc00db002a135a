"""What follows from a minimum: the verdict, profiles, ensembles, tests and weights."""
