"""HistFactory likelihoods, as pyhf's JSON describes them."""
