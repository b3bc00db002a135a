"""These noise models say how individual events fall, given their density."""
