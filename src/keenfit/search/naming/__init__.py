"""These modules tell which minima are copies of each other, and which of the copies is the natural one."""
