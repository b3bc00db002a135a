"""A family is a model with ranges for its true values, from which any number of problems can be drawn."""

# ruff: noqa: E501 (a family reads best on one line)

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from . import functions
from .data import Channels, Points, Sample, TemplateBins


class Family(NamedTuple):
    """A family says what is fitted, and how its data comes about.

    Attributes
    ----------
    model
        It is a formula, a function of x, or the formulas that scale the ``templates``.
    truth
        It has a value for each parameter, or a range: ``a=1:2`` is even, and ``a=1~100`` even in the logarithm.
    noise
        It is the error of each of 200 points, and grows with their root so that a weak feature stays weak. A family
        that has no noise, is not ``counted`` and has no ``templates`` is a density.
    sizes
        They are the least and the most points, bins or events.
    grid
        It is "even", "log", "random" or "image" across the ``span``; or "steps" of 1 from its beginning.
    units
        It is False if the model, the limits or the priors hold a number that has a unit.
    counted
        It is True if the data is Poisson counts, whose mean is the model.
    templates
        This function of x returns the templates, by name.
    errors
        This function of x and the true curve returns the factors by which each point's error differs from the noise.
    scatter
        It names the parameter that is an intrinsic scatter.
    limits, priors
        They map names to ``(low, high)``, and to the ``(value, error)`` of a constraint.
    extra
        It holds a term that is in the data but not in the model, and the ranges of that term's own parameters.
    understated
        The points scatter so many times more than their errors say.
    """

    name: str
    model: str | Callable | dict[str, str]
    truth: str
    noise: float | None = None
    sizes: tuple[int, int] = (100, 3000)
    span: tuple[float, float] = (0.0, 1.0)
    grid: str = "even"
    units: bool = True
    counted: bool = False
    templates: Callable | None = None
    errors: Callable | None = None
    scatter: str | None = None
    limits: dict[str, tuple[float, float]] | None = None
    priors: dict[str, tuple[float, float]] | None = None
    extra: tuple[str, str] | None = None
    understated: float = 1.0

    @property
    def kind(self):
        """Return the class that draws this family's data."""
        if self.templates:
            return TemplateBins
        if self.counted:
            return Channels
        return Points if self.noise else Sample

    @property
    def imperfect(self):
        """Return whether even the true minimum should fit badly."""
        return self.extra is not None or self.understated > 1


def gauss(place, width):
    return f"exp(-(x - ({place}))^2/(2*({width})^2))"


def lorentz(place, width):
    return f"{width}^2/((x - ({place}))^2 + {width}^2)"


def several(count, term, truth):
    """Return the formula and the truth of so many overlapping terms in order, with k for the number of each."""
    places = " ".join(f"m{k}={(k + 1.3) / (count + 2.5):.3f}:{(k + 1.7) / (count + 2.5):.3f}" for k in range(count))
    terms = " + ".join(term.format(k=k) for k in range(count))
    return f"{terms} + c", f"{places} c=0:1 " + " ".join(truth.format(k=k) for k in range(count))


def correlator(states):
    """Return a family of lattice correlators, whose squared amplitudes and logarithmic gaps keep the states in order."""
    terms = []
    priors = {}
    for k in range(states):
        energy = " + ".join(f"exp(e{lower})" for lower in range(k + 1))
        terms.append(f"a{k}^2*exp(-({energy})*x)")
        priors[f"a{k}"] = (0.6, 0.6)
        priors[f"e{k}"] = (-0.9, 0.7)
    gaps = " ".join(f"a{k}=.4:1 e{k}=-1:-.4" for k in range(1, states))
    return Family(
        f"correlator of {states} states",
        " + ".join(terms),
        f"a0=.3:.7 e0=-1.6:-.8 {gaps}",
        noise=0.002,
        sizes=(20, 32),
        span=(1, 32),
        grid="steps",
        units=False,
        errors=lambda x, curve: curve * np.exp(0.1 * x),  # The signal fades faster than the noise.
        priors=priors,
    )


def relative(x, curve):
    return np.abs(curve)


# fmt: off
TUNED = [
    # Spectroscopy
    Family("weak line on a slope", f"a*{gauss('m', 's')} + b + c*x", "a=2:3 m=.05:.95 s=.008~.03 b=0:20 c=-9:9", 0.6, (200, 5000)),
    Family("narrow line in a long scan", f"a*{gauss('m', 's')} + b*exp(-x/t)", "a=2:4 m=.05:.95 s=1e-4~4e-4 b=5:9 t=.3:2", 0.05, (20_000, 300_000)),
    Family("absorption dip", f"(b + c*x)*exp(-d*{lorentz('m', 'g')})", "b=1:2 c=-.4:.4 d=.2~3 m=.1:.9 g=.006~.05", 0.03),
    Family("spin-orbit doublet", "a*voigt(m, s, g) + a/2*voigt(m + d, s, g) + c", "a=.1:.2 m=.2:.4 d=.04:.5 s=.008:.02 g=.004:.01 c=0:3", 0.05, (200, 1000)),
    Family("Zeeman triplet", f"a*{lorentz('m', 'g')} + b*({lorentz('m - d', 'g')} + {lorentz('m + d', 'g')}) + c", "a=1:3 b=1:2 m=.4:.6 d=.04:.3 g=.005:.015 c=0:1", 0.1, (200, 2000)),
    Family("Mössbauer sextet", "c - a*(3*cauchy(m - d, g) + 2*cauchy(m - .58*d, g) + cauchy(m - .16*d, g) + cauchy(m + .16*d, g) + 2*cauchy(m + .58*d, g) + 3*cauchy(m + d, g))", "c=50:99 a=.02:.05 m=.45:.55 d=.15:.4 g=.005:.01", 0.12, (256, 1024)),
    Family("redshifted lines", "a*normal(486.1*(1 + z), s) + b*normal(500.7*(1 + z), s) + b/3*normal(495.9*(1 + z), s) + c", "a=3:9 b=8:20 z=.02:.3 s=.3:.7 c=1:3", 0.15, (1000, 4000), (480, 680), units=False),
    Family("three Gaussians", *several(3, "a{k}*" + gauss("m{k}", "s{k}"), "a{k}=1:4 s{k}=.02:.07"), 0.08),
    Family("five Lorentzians", *several(5, "a{k}*cauchy(m{k}, g{k})", "a{k}=.1:.4 g{k}=.015:.05"), 0.04, (300, 1000)),
    Family("six Voigt peaks", *several(6, "a{k}*voigt(m{k}, s{k}, g)", "a{k}=.1:.4 s{k}=.015:.035 g=.005:.015"), 0.02, (400, 1000)),
    Family("line on a band", f"a*{gauss('m', 's')} + b*{lorentz('n', 'g')} + c", "a=5:9 m=.3:.7 s=.1:.2 b=.8:2 n=.1:.9 g=.005:.015 c=0:1", 0.12, (300, 2000)),
    Family("edge and white line", f"a*(.5 + arctan((x - e)/w)/pi) + b*{gauss('m', 's')} + c + d*x", "a=1:2 e=.3:.4 w=.005:.02 b=.4:1.5 m=.42:.6 s=.01:.03 c=0:1 d=-.3:0", 0.03),
    Family("derivative line", "a*(x - m)/g/(1 + ((x - m)/g)^2)^2 + c", "a=3:9 m=.1:.9 g=.008~.06 c=-1:1", 0.2, (200, 3000)),
    Family("spot in an image", "a*exp(-((x - m)^2 + (y - n)^2)/(2*s^2)) + c", "a=3:6 m=.1:.9 n=.1:.9 s=.012:.03 c=5:9", 0.12, (4000, 20_000), grid="image"),
    # Resonances
    Family("Fano", "a*(q + (x - m)/g)^2/(1 + ((x - m)/g)^2) + c", "a=.5:1 q=-3:3 m=.1:.9 g=.006~.05 c=0:1", 0.06),
    Family("driven oscillator", "a/sqrt((w^2 - x^2)^2 + (g*x)^2)", "a=.05:.1 w=.2:.9 g=.005~.1", 0.05),
    Family("cavity", "a/(1 + q^2*(x/f - f/x)^2) + c", "a=1:2 q=3e4~3e5 f=1.0001:1.0009 c=0:.5", 0.1, (300, 3000), (1, 1.001)),
    Family("two modes", "a/sqrt((1 - (x/f)^2)^2 + (x/(f*q))^2) + b/sqrt((1 - (x/h)^2)^2 + (x/(h*r))^2)", "a=.5:1 f=.15:.4 q=8:30 b=.1:.4 h=.5:.9 r=15:50", 0.15, (300, 2000)),
    Family("Rabi line", "a*r^2/(r^2 + (x - m)^2)*sin(sqrt(r^2 + (x - m)^2)*t/2)^2 + c", "a=.7:1 r=.04:.06 m=.3:.7 t=50:70 c=0:.1", 0.02),
    Family("étalon", "a/(1 + f*sin(pi*(x - m)/p)^2) + c", "a=1:2 f=3~60 m=0:.1 p=.08:.3 c=0:.3", 0.04, (300, 2000)),
    # Oscillations
    Family("weak sine", "a*sin(w*x + p) + c", "a=.7:1 w=20~280 p=-3:3 c=-5:5", 1.0, (100, 30_000)),
    Family("Malus", "a*cos(w*x + p)^2 + c", "a=1:2 w=5~140 p=-1.5:1.5 c=0:1", 0.1),
    Family("ringdown", "a*exp(-x/t)*cos(2*pi*f*x + p) + c", "a=1:3 t=.05~1 f=10:45 p=-3:3 c=-1:1", 0.08),
    Family("three tones", "a*sin(u*x + p) + b*sin(v*x + q) + c*sin(w*x + r)", "a=1:2 u=20:90 p=-3:3 b=.2:1 v=100:180 q=-3:3 c=.15:.3 w=190:280 r=-3:3", 0.15),
    Family("beats", "a*cos(u*x + p)*cos(v*x + q) + c", "a=1:2 u=80:200 p=-3:3 v=5:30 q=-1:1 c=0:1", 0.2),
    Family("chirp", "a*sin(w*x + k*x^2 + p)", "a=1:2 w=10:80 k=10:80 p=-3:3", 0.2, (200, 1000)),
    Family("light curve", "c + a*sin(2*pi*x/t + p) + b*sin(4*pi*x/t + q)", "c=10:15 a=.3:.5 t=.002~.05 p=-3:3 b=.1:.2 q=-3:3", 0.08, (80, 400), grid="random"),
    Family("quantum oscillations", "a*exp(-d/x)*cos(2*pi*f/x + p) + b + c*x", "a=1:3 d=.3:1 f=3:12 p=-3:3 b=2:5 c=0:2", 0.05, (500, 3000), (0.25, 1)),
    Family("double slit", "a*sinc((x - m)/w)^2*cos(k*(x - m))^2 + c", "a=1:2 m=.4:.6 w=.12:.25 k=40:100 c=0:.1", 0.03, (200, 1000)),
    # Kinetics
    Family("three lifetimes", "a*exp(-x/t) + b*exp(-x/u) + c*exp(-x/v)", "a=3:9 t=.002:.005 b=2:5 u=.02:.05 c=1:2 v=.2:.5", 0.02, span=(1e-4, 1), grid="log"),
    Family("intermediate", "a*k/(l - k)*(exp(-k*x) - exp(-l*x)) + c", "a=1:3 k=15:50 l=2:6 c=0:.5", 0.03, (30, 1000)),
    Family("dose and response", "b + (a - b)/(1 + (x/k)^n)", "a=5:9 b=0:2 k=.003~.2 n=.7:3", 0.3, (20, 200), (1e-4, 1), "log"),
    Family("two transitions", "a/(1 + exp(-(x - m)/w)) + b/(1 + exp(-(x - n)/v)) + c", "a=1:3 m=.15:.4 w=.005~.04 b=-2:-.5 n=.55:.9 v=.005~.04 c=0:1", 0.08),
    Family("pump and probe", "a*exp(-(x - m)/t)*erfc(-(x - m)/s) + c", "a=1:2 m=.1:.5 t=.05:.3 s=.005:.02 c=0:.2", 0.08),
    Family("delayed onset", "where(x > m, a*(1 - exp(-(x - m)/t)), 0) + c", "a=1:3 m=.1:.7 t=.03:.2 c=0:1", 0.06),
    # Mass spectra
    Family("bump on a slope", "s*normal(m, w) + b*exponential(t)", "s=.015:.03 m=.1:.9 w=.003~.008 b=1 t=.3:2", None, (8000, 40_000)),
    Family("narrow state", "s*normal(m, w) + b*chebyshev([c, d])", "s=6e-4:1e-3 m=.05:.95 w=1e-4~4e-4 b=1 c=-.4:.4 d=-.2:.2", None, (300_000, 1_000_000)),
    Family("few events", "f*normal(m, w) + (1 - f)*exponential(t)", "f=.3:.6 m=.2:.8 w=.02:.06 t=.3:1", None, (60, 300)),
    Family("three Υ", "a*normal(m, w) + b*normal(1.0595*m, 1.06*w) + c*normal(1.0946*m, 1.09*w) + n*exponential(t)", "a=.2:.3 m=9.2:9.7 w=.04:.1 b=.05:.1 c=.03:.06 n=1 t=3:9", None, (5000, 100_000), (8.5, 11.5)),
    Family("two charmonia", "a*crystal_ball(m, w, 1.3, 4) + b*normal(m + d, w) + n*exponential(t)", "a=.5:1 m=.2:.4 w=.008:.02 b=.02:.05 d=.15:.5 n=1 t=.4:1", None, (8000, 100_000)),
    Family("core and tail", "s*(f*normal(m, w) + (1 - f)*normal(m, v)) + b*uniform()", "s=1 f=.4:.7 m=.3:.7 w=.01:.02 v=.04:.08 b=.3:1", None, (3000, 50_000)),
    Family("peak at a threshold", "s*normal(m, w) + b*argus(1.0, c)", "s=.05:.2 m=.93:.98 w=.002:.005 b=1 c=-9:-3", None, (2000, 20_000), (0.6, 1), units=False),
    Family("hand-written resonance", "a*g^2/((x - m)^2 + g^2) + exp(-x/t)", "a=1:3 g=.004:.015 m=.15:.85 t=.4:1", None, (3000, 30_000)),
    Family("muon precession", "exp(-x/t)*(1 + a*cos(w*x + p))", "t=.2:.5 a=.15:.3 w=30~600 p=-3:3", None, (5000, 200_000)),
]
UNSEEN = [
    # Spectroscopy
    Family("pseudo-Voigt pair", f"a*(e*{lorentz('m', 'w')} + (1 - e)*{gauss('m', 'w/1.177')}) + b*(e*{lorentz('n', 'w')} + (1 - e)*{gauss('n', 'w/1.177')}) + c + d*x", "a=2:5 b=.6:2 e=.2:.8 m=.2:.45 n=.5:.85 w=.008~.04 c=0:2 d=-1:1", 0.06, (300, 3000)),
    Family("Kα1 and Kα2", "a*(cauchy(m, g) + cauchy(m*r, g)/2) + c", "a=.05:.2 m=30.2:30.6 r=1.002:1.008 g=.008:.025 c=1:3", 0.1, (200, 1500), (30, 31)),
    Family("vibronic progression", " + ".join(f"a*s^{k}/{f}*{gauss(f'm + {k}*v', 'w')}" for k, f in enumerate((1, 1, 2, 6))) + " + c", "a=1:2 s=.6:1.6 m=.15:.35 v=.08:.16 w=.015:.035 c=0:.5", 0.03, (200, 1000)),
    Family("gamma peak on a step", f"a*{gauss('m', 's')} + h*erfc((x - m)/(1.414*s)) + b + c*x", "a=3:9 m=.15:.85 s=.004~.03 h=.1:.5 b=2:5 c=-1:0", 0.2, (400, 4000)),
    Family("emission and absorption", f"c + a*{gauss('m', 's')} - b*{gauss('n', 't')}", "c=1:2 a=.5:2 m=.4:.6 s=.03:.08 b=.3:.8 n=.1:.35 t=.008:.03", 0.05, (200, 2000)),
    Family("band in the logarithm", "a*exp(-log(x/m)^2/(2*s^2)) + b*exp(-log(x/n)^2/(2*t^2))", "a=1:3 m=.001~.01 s=.15:.5 b=.3:1 n=.05~.4 t=.1:.4", 0.06, (100, 600), (1e-4, 1), "log"),
    Family("tilted spot", "a*exp(-((x - m)^2/s^2 + (y - n)^2/t^2 + r*(x - m)*(y - n)/(s*t))/2) + c + d*x", "a=2:6 m=.15:.85 n=.15:.85 s=.02:.05 t=.03:.1 r=-1:1 c=1:3 d=-1:1", 0.08, (2500, 10_000), grid="image"),
    # Resonances
    Family("series circuit", "1/sqrt(r^2 + (x*l - 1/(x*c))^2)", "r=.3:1 l=20:40 c=.05~.6", 0.03, (60, 600), (0.05, 1)),
    Family("notch", "b*sqrt(((1 - d)^2 + 4*q^2*(x/f - 1)^2)/(1 + 4*q^2*(x/f - 1)^2))", "b=.5:2 d=.3:.9 q=5e3~8e4 f=1.001:1.009", 0.012, (400, 4000), (1, 1.01)),
    Family("absorption and dispersion", "(a*g + b*(x - m))*g/((x - m)^2 + g^2) + c + d*x", "a=-2:2 b=1:3 m=.1:.9 g=.005~.05 c=-1:1 d=-1:1", 0.1, (200, 2000)),
    Family("phase of an oscillator", "p + a*arctan2(g*x, w^2 - x^2)", "a=.9:1.1 p=-.5:.5 g=.005~.2 w=.2:.9", 0.08, (40, 800), (0.01, 1)),
    # Oscillations
    Family("Ramsey fringes", "c + a*exp(-(x/t)^2)*cos(2*pi*f*x + p)", "c=.4:.6 a=.2:.5 t=.15:.8 f=5:40 p=-3:3", 0.05),
    Family("amplitude modulation", "a*(1 + d*cos(u*x + q))*sin(w*x + p)", "a=1:2 d=.2:.8 u=10:40 q=-3:3 w=120:280 p=-3:3", 0.15, (300, 3000)),
    Family("rectified wave", "a*abs(sin(w*x + p)) + c", "a=1:3 w=8~120 p=-1.5:1.5 c=0:1", 0.1, (200, 2000)),
    Family("two planets", "a*sin(2*pi*x/t + p) + b*sin(2*pi*x/u + q) + c", "a=3:9 t=.003~.03 p=-3:3 b=1.5:3 u=.05~.4 q=-3:3 c=-9:9", 1.0, (60, 300), grid="random"),
    Family("thin film", "c + d*x + a*cos(4*pi*n/x + p)", "c=1:2 d=-.5:.5 a=.05:.3 n=2~15 p=-3:3", 0.04, (400, 2000), (0.4, 1)),
    # Kinetics
    Family("glow peak", "a*exp(1 + e*(x - m)/(x*m) - (x/m)^2*exp(e*(x - m)/(x*m))) + c", "a=2:9 e=15:30 m=.6:.9 c=0:.5", 0.15, (100, 1000), (0.4, 1)),
    Family("rise and two decays", "(1 - exp(-x/r))*(a*exp(-x/t) + b*exp(-x/u))", "r=.003:.01 a=3:9 t=.03:.08 b=1:3 u=.3:1", 0.01, (500, 3000)),
    Family("plateau", "a/2*(erf((x - m)/s) - erf((x - n)/t)) + c", "a=.5:2 m=.1:.45 s=.005~.04 n=.55:.9 t=.005~.04 c=-1:1", 0.12, (200, 2000)),
    Family("growth with a lag", "a*exp(-exp(k*(m - x) + 1)) + c", "a=1:3 k=8~60 m=.15:.6 c=0:.3", 0.08, (30, 500)),
    # Mass spectra
    Family("isotope pattern", "a*(normal(m, w) + f*normal(m + d, w) + f^2/2*normal(m + 2*d, w)) + b*uniform()", "a=1 f=.3:.8 m=.15:.5 d=.04:.2 w=.002~.01 b=.3:2", None, (3000, 50_000)),
    Family("two weak states", "a*voigt(m, w, g) + b*voigt(n, w, g) + c*bernstein([p, q])", "a=.02:.04 m=.1:.45 b=.012:.02 n=.55:.9 w=.003:.006 g=.002:.004 c=1 p=.5:2 q=.5:2", None, (40_000, 400_000)),
    Family("dijet bump", "s*normal(m, w) + b*power_law(k)", "s=.004:.008 m=2:5 w=.02:.06 b=1 k=3:5", None, (20_000, 500_000), (1, 8)),
    Family("tailed peak", "s*exponnorm(m, w, t) + b*exponential(u)", "s=.1:.4 m=.15:.7 w=.004:.015 t=.01:.04 b=1 u=.3:2", None, (2000, 30_000)),
]
NOT_TUNED = [
    # Astronomy
    Family("orbit", functions.radial_velocity, "period=10~300 periastron=0:300 ecc=.1:.7 omega=-3:3 k=20:60 gamma=-30:30", 5.0, (40, 200), (0, 1000), "random", limits={"ecc": (0, 0.9)}),
    Family("orbit with jitter", functions.radial_velocity, "period=10~300 periastron=0:300 ecc=.1:.6 omega=-3:3 k=30:60 gamma=-30:30 jitter=3:6", 3.0, (50, 200), (0, 1000), "random", units=False, scatter="jitter", limits={"ecc": (0, 0.9)}),
    Family("transit", functions.transit, "period=1.5~8 epoch=0:1.5 duration=.1:.2 depth=.005:.02 flux=.9:1.1", 4e-4, (2000, 8000), (0, 27)),
    Family("eclipsing binary", "c - a*exp(-(sin(pi*(x - m)/p)/w)^2) - b*exp(-(cos(pi*(x - m)/p)/w)^2)", "c=.9:1.1 a=.3:.5 m=0:1 p=1~10 w=.08:.2 b=.08:.2", 0.01, (300, 1500), (0, 100), "random"),
    Family("microlensing", "f*(u^2 + ((x - m)/t)^2 + 2)/sqrt((u^2 + ((x - m)/t)^2)*(u^2 + ((x - m)/t)^2 + 4)) + b", "f=1:2 u=.05~.4 m=50:150 t=8:30 b=.2:1", 0.02, (200, 1500), (0, 200), "random"),
    # Shifted templates
    Family("Doppler shift", functions.doppler_shifted, "velocity=-300:300 level=.8:1.2 slope=-.03:.03", 0.02, (1000, 4000), (500, 505), units=False),
    Family("stretched pulse", functions.stretched_pulse, "height=1:3 arrival=.05:.6 stretch=.01:.04 pedestal=-1:1", 0.025, (300, 2000)),
    # Particles
    correlator(2),
    correlator(3),
    Family("one coupling", {"linear": "c", "square": "c^2"}, "c=-8:3", None, (6, 20), templates=functions.one_coupling),
    Family("two couplings", {"linear_c": "c", "square_c": "c^2", "linear_d": "d", "square_d": "d^2", "mixed": "c*d"}, "c=-4:2 d=-4:2", None, (10, 30), templates=functions.two_couplings),
    Family("interfering resonances", "abs(a*g/(m - x - .5j*g) + b*exp(1j*p)*h/(n - x - .5j*h))^2", "a=1:1.5 g=.08:.2 m=.3:.45 b=.4:.9 p=-3:3 h=.02:.08 n=.5:.7", 0.08, (100, 600)),
    Family("reactor neutrinos", "n*(x - 1.8)^2*exp(-x/1.1)*(1 - s*sin(1.267*d*180000/x)^2)", "n=500:2000 s=.6:.9 d=4e-5:1.5e-4", None, (25, 80), (2, 8), units=False, counted=True, limits={"s": (0, 1)}),
    Family("few counts", f"a*{gauss('m', 's')} + b", "a=5:10 m=.1:.9 s=.015:.04 b=.2:.8", None, (80, 300), counted=True),
    # Condensed matter
    Family("core and shell", functions.core_shell, "scale=50~500 radius=30:80 thickness=10:30 contrast=1.5:3 background=.002~.02", 0.03, (100, 400), (0.005, 0.3), "log", errors=relative),
    Family("two muon sites", "a*exp(-l*x)*cos(2*pi*f*x + p) + b*exp(-(s*x)^2/2)*cos(2*pi*h*x + p)", "a=.1:.15 l=.2:.8 f=1:3 p=-.3:.3 b=.04:.1 s=.2:.6 h=3.5:8", 0.005, (500, 2000), (0, 10), units=False, errors=lambda x, curve: np.exp(x / 4.4)),
    Family("reflectivity", "a/x^4*(r^2*exp(-(x*s)^2) + (1 - r)^2*exp(-(x*t)^2) + 2*r*(1 - r)*exp(-x^2*(s^2 + t^2)/2)*cos(x*d))", "a=2e-8:9e-8 r=.65:.85 s=3:5 t=4:7 d=100~600", 0.03, (300, 1000), (0.05, 0.4), errors=relative),
    Family("two shells of neighbours", "a*exp(-2*s*x^2)*sin(2*r*x + p)/x + b*exp(-2*t*x^2)*sin(2*u*x + q)/x", "a=2:4 s=.002:.006 r=1.9:2.4 p=-3:3 b=1:2 t=.004:.009 u=2.9:3.8 q=-3:3", 0.01, (200, 500), (3, 14)),
    Family("two arcs of impedance", "r + a/(1 + 1j*x*t) + b/(1 + (1j*x*u)^n)", "r=5:20 a=50:150 t=1e-5~1e-4 b=100:400 u=.003~.1 n=.7:.95", 0.02, (40, 100), (1, 1e6), "log", errors=relative),
    # Quantum optics
    Family("cavity and qubit", "a*abs(k/(1j*(f - x) + k + g^2/(1j*(q - x) + h)))^2 + c", "a=1:2 k=.01:.03 f=.45:.55 g=.06:.2 q=.4:.6 h=.004:.015 c=0:.1", 0.015, (300, 2000)),
    Family("antibunching", "n*(1 - d*exp(-abs(x - m)/t)*cos(w*(x - m)))", "n=100:400 d=.7:.95 m=.4:.6 t=.04:.12 w=40:150", None, (200, 1000), counted=True),
    Family("error signal of a lock", "a*(g*(x - m)/((x - m)^2 + g^2) - g*(x - m - d)/((x - m - d)^2 + g^2)/2 - g*(x - m + d)/((x - m + d)^2 + g^2)/2) + c", "a=1:3 g=.004:.015 m=.4:.6 d=.1:.35 c=-.2:.2", 0.03, (500, 3000)),
    # Imperfect data
    Family("doublet with a satellite", f"a*{lorentz('m', 'g')} + b*{lorentz('n', 'g')} + c", "a=3:6 m=.2:.4 g=.01:.03 b=1.5:3 n=.5:.8 c=0:1", 0.03, (300, 2000), extra=(f"h*{gauss('k', '.015')}", "h=.3:.6 k=.05:.95")),
    Family("ringdown with an overtone", "a*exp(-x/t)*cos(w*x + p) + c", "a=2:3 t=.2:.8 w=40:150 p=-3:3 c=-1:1", 0.03, (300, 2000), extra=("h*exp(-2*x/t)*cos(2.76*w*x + k)", "h=.4:.7 k=-3:3")),
    Family("peak on a rippled baseline", f"a*{gauss('m', 's')} + b + c*x", "a=1.5:3 m=.1:.9 s=.008:.03 b=1:5 c=-2:2", 0.04, (300, 2000), extra=("h*sin(k*x)", "h=.08:.2 k=15:60")),
    Family("two tones with small errors", "a*sin(u*x + p) + b*sin(v*x + q) + c", "a=1:2 u=20:100 p=-3:3 b=.3:.6 v=120:250 q=-3:3 c=-1:1", 0.08, (150, 1000), grid="random", understated=3),
    Family("resonance with a reflection", "s*normal(m, w) + b*exponential(t)", "s=.1:.2 m=.45:.8 w=.008:.02 b=1 t=.4:1", None, (20_000, 80_000), extra=("h*normal(k, .03)", "h=.02:.03 k=.1:.35")),
]
# fmt: on

LISTS = {"Tuned on": TUNED, "Written after tuning": UNSEEN, "Not tuned on": NOT_TUNED}
FAMILIES = {family.name: family for families in LISTS.values() for family in families}
