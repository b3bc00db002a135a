"""This package holds the shapes. Importing a module here makes its shapes known to formulas."""

from keenfit.models.shapes.basic import cauchy, decay, exponential, normal, uniform
from keenfit.models.shapes.bells import (
    bifurcated_normal,
    doniach_sunjic,
    exponnorm,
    johnson_su,
    landau,
    pseudo_voigt,
    student_t,
    voigt,
)
from keenfit.models.shapes.convolved import convolve
from keenfit.models.shapes.crystal import crystal_ball, double_crystal_ball
from keenfit.models.shapes.custom import density
from keenfit.models.shapes.hyperbolic import hypatia
from keenfit.models.shapes.oscillating import oscillating_decay
from keenfit.models.shapes.polynomials import bernstein, chebyshev
from keenfit.models.shapes.positive import argus, gamma_dist, lognormal, power_law, relativistic_breit_wigner, weibull
from keenfit.models.shapes.simulated import interpolated, kde, morph
from keenfit.models.shapes.spectra import baseline, peaks
from keenfit.models.shapes.tabulated import histogram

__all__ = [
    "argus",
    "baseline",
    "bernstein",
    "bifurcated_normal",
    "cauchy",
    "chebyshev",
    "convolve",
    "crystal_ball",
    "decay",
    "density",
    "doniach_sunjic",
    "double_crystal_ball",
    "exponential",
    "exponnorm",
    "gamma_dist",
    "histogram",
    "hypatia",
    "interpolated",
    "johnson_su",
    "kde",
    "landau",
    "lognormal",
    "morph",
    "normal",
    "oscillating_decay",
    "peaks",
    "power_law",
    "pseudo_voigt",
    "relativistic_breit_wigner",
    "student_t",
    "uniform",
    "voigt",
    "weibull",
]
