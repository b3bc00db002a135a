"""A workspace is a likelihood of many regions in HistFactory's format, as pyhf defines it."""
