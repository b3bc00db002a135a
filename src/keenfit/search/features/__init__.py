"""These modules say where the peaks and waves of a model are, and find those that it has left out of the data."""
