"""A template fit describes a histogram as a sum of other histograms, which mostly come from simulation."""
