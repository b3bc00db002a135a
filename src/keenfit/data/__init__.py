"""Users' arrays, events and histograms: converted and checked once, on entry."""
