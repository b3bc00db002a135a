"""This package makes graphs of convolutions, and holds the rules that integrate them."""
