"""Histogram models as tables of numbers, which one kernel reads: nothing is compiled for a model."""
