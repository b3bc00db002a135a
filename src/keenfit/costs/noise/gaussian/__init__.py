"""These noise models are Gaussian, with errors that are known, estimated, correlated or modelled."""
