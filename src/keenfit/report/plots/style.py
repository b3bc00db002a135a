"""The colours, sizes and line styles of all plots.

A ``Style`` holds Matplotlib's keyword arguments for one kind of element. Sizes of figures are in inches.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

from matplotlib import rcParams

Style = Mapping[str, Any]


class Size(NamedTuple):
    """The size of a panel."""

    width: float
    height: float

    def plus(self, other: Size, times: float = 1) -> Size:
        """Return this size, with so many times another one added."""
        return Size(self.width + times * other.width, self.height + times * other.height)


# Okabe and Ito's colours, which stay apart under each kind of colour blindness.
BLUE = "#0072b2"
ORANGE = "#e69f00"
BLUISH_GREEN = "#009e73"
VERMILION = "#d55e00"
PURPLE = "#cc79a7"
SKY_BLUE = "#56b4e9"
LEMON = "#f0e442"
PALETTE = (BLUE, ORANGE, BLUISH_GREEN, VERMILION, PURPLE, SKY_BLUE, LEMON)
GREY = "#808080"
# The usual green and yellow of expected limits, in shades that stay apart too.
GREEN = "#607641"
YELLOW = "#f5bb54"
DIVERGING_MAP = "RdBu_r"
SEQUENTIAL_MAP = "viridis"


def ink() -> str:
    """Return the colour of text in the user's Matplotlib style, which is light on a dark ground."""
    return str(rcParams["text.color"])


def in_turn(choices: tuple[str, ...], number: int) -> str:
    """Return the colour or pattern with this number, starting again when they run out."""
    return choices[number % len(choices)]


# Figures.
PANEL = Size(6.4, 4.8)
MOST_IN_ONE_ROW = 3  # panels; more are laid out in a square
MOST_COLUMNS = 5
SHRINK_OF_SEVERAL_PANELS = 0.85
DOTS_PER_INCH = 150
CSS_PIXELS_PER_INCH = 100

# Text, with its greatest lengths in characters.
LEGEND: Style = {"fontsize": "small", "frameon": False}
LONGEST_IN_A_LEGEND = 36
LONGEST_IN_A_BOX = 80
LONGEST_SECTION_NAME = 24
MOST_NAMED_TICKS = 40

# Lines and shades that several plots have.
CURVE: Style = {"lw": 1.7}
POINTS_OF_A_CURVE = 200
GUIDE: Style = {"lw": 0.6, "ls": ":"}
GUIDE_LABEL_X = 1.01  # just right of the Axes
JOINED_DOTS: Style = {"marker": "o", "ls": "-", "ms": 3}
SHADES_OF_PULLS: Mapping[int, Style] = {  # by the standard deviations that each reaches
    1: {"color": GREY, "alpha": 0.15, "lw": 0},
    2: {"color": GREY, "alpha": 0.1, "lw": 0},
}

# A fit: its panel.
FIT_PANEL = Size(6.8, 4.6)
ROOM_FOR_PULLS = Size(0, 0.8)
ROOM_FOR_SECTION_NAMES = Size(0, 1.4)
ROOM_FOR_A_SECTION = Size(0.17, 0)
WIDEST_PANEL = 18
PULL_SHARE = 0.22  # of the panel's height
# The y axis follows the model below and above the data by so much of the data's span, and adds a margin.
MODEL_BELOW_DATA = 0.1
MODEL_ABOVE_DATA = 1.0
Y_MARGIN = 0.05
# An x axis that spans less than this share of its values has long numbers, and so gets few ticks.
NARROW_SPAN = 0.01
FEW_TICKS = 4
MOST_CATEGORY_TICKS = 10
GAP: Style = {"color": GREY, "alpha": 0.15, "lw": 0, "zorder": 0}
MOST_SECTION_NAMES = 70
SECTION_BORDER: Style = {"color": GREY, "lw": 0.5, "zorder": 2.6}
SECTION_NAMES: Style = {"rotation": 50, "ha": "right", "rotation_mode": "anchor", "fontsize": "small"}

# A fit: its box and legend.
BOX_PADDING = 0.35
BOX_FRAME: Style = {"edgecolor": GREY, "linewidth": 0.5, "alpha": 0.85}
BELOW_THE_AXES = (0, -0.17)
BESIDE_THE_AXES = (1, 1)
BOX_MARGIN = 0.04  # as a share of the Axes
MOST_STRETCH = 2.2  # of the y axis, to make room for a box
MOST_IN_ONE_COLUMN = 7  # entries of a legend

# A fit: its data. The more points there are, the smaller they are drawn.
MOST_LARGE_DOTS = 120
MOST_WITH_BARS = 500
MOST_DRAWN = 5000  # beyond which points that would cover each other are thinned out
CELLS = (700, 400)  # about one for each dot that a panel can tell apart
LARGE_DOTS: Style = {"ms": 3.5, "elinewidth": 1.0, "zorder": 3}
SMALL_DOTS: Style = {"ms": 2.2, "elinewidth": 0.6, "zorder": 3}
CLOUD: Style = {"ms": 2.5, "mew": 0, "alpha": 0.6, "rasterized": True, "zorder": 1.5}
DENSE_CLOUD: Style = {**CLOUD, "ms": 1.5}
ARROW: Style = {"ls": "", "ms": 8}
_MARK: Style = {"ls": "", "ms": 10, "mfc": "none", "mew": 1.5, "zorder": 4}
MARKS: Mapping[str, Style] = {  # by the code of the finding
    "outlier": {**_MARK, "marker": "o", "mec": VERMILION},
    "leverage": {**_MARK, "marker": "s", "mec": PURPLE},
}

# A fit: its model.
MODEL: Style = {**CURVE, "zorder": 2.5}
MODEL_ON_A_STACK: Style = {**MODEL, "lw": 1.2}
BAND: Style = {"alpha": 0.25, "lw": 0, "zorder": 2}
BAND_ON_A_STACK: Style = {**BAND, "facecolor": GREY, "alpha": 0.4}
STEPS: Style = {"lw": 0.8, "zorder": 2.4}
COMPONENT: Style = {"lw": 1.2, "zorder": 2.2}
COMPONENT_COLOURS = (ORANGE, BLUISH_GREEN, VERMILION, PURPLE, SKY_BLUE)  # blue is the model's, and lemon too pale
COMPONENT_DASHES = ("--", ":", "-.")
MOST_COMPONENTS_NAMED = 8
STACK: Style = {"lw": 0, "edgecolor": "white", "zorder": 1}
STACK_COLOURS = PALETTE[1:]
STACK_HATCHES = ("", "//", "\\\\", "..")
MOST_STACKED_NAMED = 14

# A fit: its pulls.
ZERO_LINE: Style = {"color": GREY, "lw": 0.8}
TREND: Style = {"color": VERMILION, "lw": 1.5, "zorder": 4}
LEAST_PULL_AXIS = 3.4
PULL_HEADROOM = 1.2
INFINITE_PULL = 99  # is drawn here

# A fit: images. Scattered points share an area, in square points, within limits for each.
IMAGE_PANEL = Size(5.6, 4.6)
IMAGE_CELLS = (200, 200)
AREA_OF_ALL_POINTS = 30_000
AREAS_OF_A_POINT = (2, 40)

# Profiles, contours and envelopes.
PROFILE_PANEL = Size(5.6, 4.2)
PROFILE_HEADROOM = 1.25
TOP_OF_THE_PARABOLA = 0.83  # as a share of the axis, below the legend
MOST_SIGMAS = 5
CONTOUR_PANEL = Size(5.6, 4.6)
BEST_POINT: Style = {"marker": "+", "ls": "", "color": GREY, "ms": 9, "mew": 1.5}
ENVELOPE: Style = {"lw": 4, "alpha": 0.35}
PROFILE_IN_AN_ENVELOPE: Style = {"lw": 1.2}
ENVELOPE_HEADROOM = 1.4

# Impacts and nuisances. Lengths along y are in rows.
IMPACTS_PANEL = Size(6.4, 1.9)
ROOM_FOR_AN_IMPACT = Size(0, 0.32)
IMPACT_BAR = 0.34
IMPACT_UP: Style = {"color": BLUE, "alpha": 0.7}
IMPACT_DOWN: Style = {"color": ORANGE, "alpha": 0.7}
IMPACT_PULL: Style = {"fmt": "o", "color": "black", "ms": 4, "lw": 1}
IMPACT_HEADROOM = 1.15
ABOVE_THE_IMPACTS = 0.6
BELOW_THE_IMPACTS = 1.3  # with room for the legend
LEAST_AXIS_OF_IMPACT_PULLS = 2.0
NUISANCES_PANEL = Size(5.6, 1.2)
ROOM_FOR_A_NUISANCE = Size(0, 0.22)
NUISANCE: Style = {"fmt": "o", "color": BLUE, "ms": 4, "lw": 1.2}
AROUND_THE_NUISANCES = 0.7
LEAST_AXIS_OF_NUISANCES = 2.5
NUISANCE_HEADROOM = 1.1

# Correlations.
SIDE_OF_A_MATRIX = 3.0
SIDE_OF_AN_ENTRY = 0.3
LONGEST_SIDE = 9.0
ROOM_FOR_A_COLOUR_BAR = Size(1, 0)
MOST_WITH_NUMBERS = 12  # parameters
DARK_CORRELATION = 0.6  # beyond which a number is written in white
SLANTED = 45
UPRIGHT = 90

# Many fits, and binnings.
ENSEMBLE_PANEL = Size(5.0, 3.8)
MOST_ENSEMBLE_PANELS = 20
HISTOGRAM_DOTS: Style = {"fmt": "o", "ms": 3, "lw": 0.9}
HISTOGRAM_HEADROOM = 1.25
BINNING_PANEL = Size(4.8, 3.4)
UNBINNED_BAND: Style = {"color": BLUE, "alpha": 0.2, "lw": 0}
UNBINNED_VALUE: Style = {"color": BLUE, "lw": 1}
BINNED_VALUES: Style = {"fmt": "o", "ms": 4, "capsize": 2}

# Corner plots.
MOST_IN_A_CORNER = 12  # parameters
SIDE_OF_A_CORNER_PANEL = 1.9
ROOM_FOR_CORNER_LABELS = 0.6
SMALLEST_CORNER = 3.6
CORNER_BINS = 48
CORNER_STRAYS = 5e-4  # the share of the draws that is left out at each end
CORNER_SMOOTHING = 0.8  # bins
CORNER_TICKS_ACROSS = 3
CORNER_TICKS_UP = 4
MARGINAL: Style = {"color": BLUE, "fill": True, "alpha": 0.6}
END_OF_AN_INTERVAL: Style = {"color": GREY, "ls": "--", "lw": 0.8}
CREDIBLE_REGIONS = {0.954: (BLUE, 0.3), 0.683: (BLUE, 0.7)}  # their colours, by the share that they hold

# Limits.
TWO_SIGMA_BAND: Style = {"color": YELLOW, "lw": 0}
ONE_SIGMA_BAND: Style = {"color": GREEN, "alpha": 0.8, "lw": 0}
HALF_WIDTH_OF_A_LONE_BAND = 0.4
THRESHOLD: Style = {"color": VERMILION, "lw": 1}
LEAST_CLS = 1e-6
# Limits that span more than this factor get a logarithmic axis. The headroom is for the legend.
WIDEST_LINEAR_SPAN = 100
LINEAR_HEADROOM = 1.35
LOGARITHMIC_HEADROOM = 10
# The axis of p-values ends this factor below the least of them, and always reaches beyond 3σ.
BELOW_THE_PVALUES = 5
HIGHEST_END_OF_PVALUES = 5e-4
MOST_SIGMA_LINES = 8

# Exclusion contours. The margins are shares of each axis.
EXCLUSION_PANEL = Size(6.8, 5.0)
OBSERVED_WIDTH = 2
SIGNAL_POINTS: Style = {"marker": "o", "ls": "", "color": GREY, "ms": 3}
EXCLUSION_MARGIN = 0.03
ROOM_FOR_THE_LEGEND = 0.2
