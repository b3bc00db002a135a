"""Global fits: many data sets with a few parameters in common, in time and memory that grow with their number."""
