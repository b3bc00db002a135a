"""What the data's units ask of a model."""
