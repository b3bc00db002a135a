"""How much is shown in text and tables. The sizes and colours of plots are in ``plots/style.py``."""

# Lengths, in characters.
LINE_WIDTH = 100
LONGEST_TITLE = 240
LONGEST_PAGE_TITLE = 100
LONGEST_NOTE = 400
LONGEST_LABEL = 70
LONGEST_IN_A_CELL = 40
LONGEST_NAME = 30

# The summary of a fit.
MOST_TITLES = 12  # lines, one for each part
MOST_PARAMETERS = 120  # that get a line each
MOST_BESIDE_NUISANCES = 30  # the same, if the others can be summed up as nuisances or as data sets
MOST_NUISANCES = 10
MOST_IN_A_BOX = 12  # parameters, in a plot

# Correlations are a triangle for so few parameters. Of more than so many pairs, only the strong ones are listed.
LARGEST_TRIANGLE = 7
MOST_PAIRS = 15
STRONG_CORRELATION = 0.5

# Other tables.
MOST_SCAN_POINTS = 60
MOST_NOTES = 10
MOST_PIECES = 6  # of an interval
MOST_ROWS_NAMED = 5  # among many fits, for each finding
MOST_VALUES_OF_A_FILE = 5  # in the command's row for each of several files
