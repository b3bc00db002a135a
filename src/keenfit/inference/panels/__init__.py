"""What plots and tables show, as plain records, so that the code that draws them computes nothing."""
