"""Template fits: a histogram as a sum of other histograms."""
