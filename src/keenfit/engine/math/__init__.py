"""Special functions, and small linear algebra for native code."""
