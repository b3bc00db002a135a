"""Densities on a range: their integrals, closed or numerical."""
