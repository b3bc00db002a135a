"""Convolutions as graphs, and the rules that integrate them."""
