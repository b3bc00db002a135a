"""The batched minimiser, the search for starts, and the errors at a minimum."""
