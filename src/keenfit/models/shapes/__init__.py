"""The shapes. Importing a module here makes its shapes known to formulas."""

from keenfit.models.shapes.basic import cauchy, decay, exponential, normal, uniform
from keenfit.models.shapes.custom import density

__all__ = ["cauchy", "decay", "density", "exponential", "normal", "uniform"]
