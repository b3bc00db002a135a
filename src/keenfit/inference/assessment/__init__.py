"""Whether a minimum can be trusted, and how well it fits."""
