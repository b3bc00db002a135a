"""The objects that users get back: the result of a fit, and what is derived from one or from many."""
