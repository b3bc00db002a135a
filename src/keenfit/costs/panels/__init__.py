"""What the plot of a fit shows, as plain records, so that the code that draws it computes nothing."""
