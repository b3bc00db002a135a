"""How often a fit finds the minimum that a descent from the truth finds: python benchmarks/search.py --help.

Each trial draws a family's parameters, the size of the data, the units of x and y, and whether errors are given. A trial
counts if the descent from the truth is valid. It is reached if the fit is valid and within 1 in χ² of that, or lower;
and silent if it is not reached, yet valid and without a warning.
"""

# ruff: noqa: E501 (a family reads best on one line)

import argparse
import time
import warnings
import zlib
from concurrent.futures import ProcessPoolExecutor
from typing import NamedTuple

import numpy as np

import keenfit as kf


class Family(NamedTuple):
    """``truth`` has a value for each parameter, or a range: ``a=1:2`` is even, and ``a=1~100`` even in the logarithm.

    A curve has ``noise`` for 200 points, which grows with their root so that a weak feature stays weak. A density has
    none, and its ``sizes`` count events. A formula with a number that has a unit is fitted without other ``units``.
    """

    name: str
    formula: str
    truth: str
    noise: float | None = None
    sizes: tuple[int, int] = (100, 3000)
    span: tuple[float, float] = (0.0, 1.0)
    grid: str = "even"
    units: bool = True


def gauss(place, width):
    return f"exp(-(x - ({place}))^2/(2*({width})^2))"


def lorentz(place, width):
    return f"{width}^2/((x - ({place}))^2 + {width}^2)"


def several(count, term, truth):
    """So many terms, with k for the number of each; they lie in order, and overlap."""
    places = " ".join(f"m{k}={(k + 1.3) / (count + 2.5):.3f}:{(k + 1.7) / (count + 2.5):.3f}" for k in range(count))
    terms = " + ".join(term.format(k=k) for k in range(count))
    return f"{terms} + c", f"{places} c=0:1 " + " ".join(truth.format(k=k) for k in range(count))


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
# fmt: on


def draw_truth(text, rng):
    truth = {}
    for name, _, ends in (entry.partition("=") for entry in text.split()):
        if "~" in ends:
            truth[name] = float(np.exp(rng.uniform(*np.log([float(end) for end in ends.split("~")]))))
        else:
            truth[name] = float(rng.uniform(*map(float, ends.split(":")))) if ":" in ends else float(ends)
    return truth


def curve_costs(family, truth, size, rng):
    """The cost in the family's units; the same in others; and what turns a minimum of that into one of the first."""
    low, high = family.span
    if family.grid == "image":
        axes = [axis.ravel() for axis in np.meshgrid(*[np.linspace(low, high, round(size**0.5))] * 2)]
    else:
        spacing = {"even": np.linspace, "log": np.geomspace, "random": rng.uniform}[family.grid]
        axes = [spacing(low, high, size)]
    noise, given = family.noise * (size / 200) ** 0.5, rng.random() < 0.7

    def points(unit):
        return {name: unit * axis for name, axis in zip("xy", axes, strict=False)}

    y = kf.simulate(family.formula, points(1), truth, noise, rng=rng)
    unit_x, unit_y = 10 ** rng.uniform(-9, 9, 2) if family.units else (1, 1)
    other = kf.LeastSquares(family.formula, points(unit_x), unit_y * y, unit_y * noise if given else None)
    return (
        kf.LeastSquares(family.formula, points(1), y, noise),
        other,
        lambda fmin: fmin / (1 if given else (unit_y * noise) ** 2),
    )


def density_costs(family, truth, size, rng):
    events = kf.sample(family.formula, size, truth, range=family.span, rng=rng)
    unit = 10 ** rng.uniform(-9, 9) if family.units else 1
    if rng.random() < 0.3 and size > 1000:
        counts, edges = np.histogram(events, int(np.clip(size // 40, 200, 8000)), family.span)
        return kf.Binned(family.formula, counts, edges), kf.Binned(family.formula, counts, unit * edges), float
    costs = (kf.Unbinned(family.formula, one * events, range=tuple(one * np.array(family.span))) for one in (1, unit))
    return *costs, lambda fmin: fmin - 2 * size * np.log(unit)


def problem(family, seed):
    rng = np.random.default_rng([zlib.crc32(family.name.encode()), seed])
    truth, size = draw_truth(family.truth, rng), round(np.exp(rng.uniform(*np.log(family.sizes))))
    plain, other, convert = (curve_costs if family.noise else density_costs)(family, truth, size, rng)
    yields = [plain.names[k] for k in plain.linear(plain.terms[0].predictor.roles.yields)]  # they are written as shares
    truth |= {name: truth[name] * size / sum(truth[one] for one in yields) for name in yields}
    # A rough start is another draw of the family: the right sizes, in the wrong places.
    start = draw_truth(family.truth, rng) | {name: truth[name] * rng.uniform(0.7, 1.4) for name in yields}
    return truth, start, plain, other, convert


def trial(family, seed, rough):
    """Whether the minimum was reached, whether it was missed in silence, and the time; None if it does not count."""
    truth, start, plain, other, convert = problem(family, seed)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        known = kf.fit(plain, start=truth, search=False, check=False)
        if not known.valid:
            return None
        caught.clear()
        began = time.perf_counter()
        found = kf.fit(plain, start=start, check=False) if rough else kf.fit(other, check=False)
        spent = time.perf_counter() - began
    reached = found.valid and (found.fmin if rough else convert(found.fmin)) < known.fmin + 1
    return reached, found.valid and not reached and not caught, spent


def run(family, seeds, rough):
    return {seed: outcome for seed in seeds if (outcome := trial(family, seed, rough))}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=30, help="for each family")
    parser.add_argument("--seed", type=int, default=0, help="of the first trial")
    parser.add_argument("--rough", action="store_true", help="from a rough start, not from none")
    parser.add_argument("--processes", type=int, default=1, help="more are quicker, but spoil the times")
    parser.add_argument("-k", default="", help="only the families with this in their name")
    options = parser.parse_args()
    seeds = range(options.seed, options.seed + options.trials)
    for title, families in (("Tuned on", TUNED), ("Written after tuning", UNSEEN)):
        if not (families := [family for family in families if options.k in family.name]):
            continue
        everything = []
        with ProcessPoolExecutor(options.processes) as pool:
            jobs = [pool.submit(run, family, seeds, options.rough) for family in families]
            for family, outcomes in zip(families, (job.result() for job in jobs), strict=True):
                missed = " ".join(
                    f"{seed}{'!' * silent}" for seed, (reached, silent, _) in outcomes.items() if not reached
                )
                reached, _, spent = np.reshape([*outcomes.values()], (-1, 3)).T
                print(
                    f"{family.name:28}{reached.sum():4.0f} of {len(reached):<4}{np.median(spent) * 1e3:8.1f} ms  {missed}",
                    flush=True,
                )
                everything += outcomes.values()
        reached, silent, spent = np.transpose(everything)
        print(
            f"{title}: {len(families)} families, {len(reached):,} trials, {reached.mean():.2%} reached,"
            f" {silent.mean():.2%} silent (!), median {np.median(spent) * 1e3:.1f} ms, longest {spent.max():.1f} s\n"
        )


if __name__ == "__main__":
    main()
