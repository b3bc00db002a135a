"""This package makes many fits at once: of data sets, of replicas and of toys."""
