"""A cost is a sum of terms. A term with a model is made of data, a predictor and a noise model."""
