"""Many fits at once: of data sets, replicas and toys."""
