"""The definitions of the operations, and small linear algebra for native code."""
