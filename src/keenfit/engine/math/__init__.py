"""These modules define the operations, and small linear algebra for native code."""
