"""Points about a curve are searched, judged and drawn in the same way, whatever their noise model."""
