"""This package converts and checks users' points, events and histograms, once, when a cost is made."""
