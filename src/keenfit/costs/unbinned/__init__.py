"""The unbinned likelihood of events."""
