"""Write the shapes' Chebyshev series: python scripts/shape_series.py > src/keenfit/models/shapes/series.py"""

import mpmath as mp

mp.mp.dps = 22
ERFCX_MIDDLE, LANDAU_MIDDLE = 3.75, 1.8


def series(function, middle, count):
    """The Chebyshev series of a function of x > 0, in the variable (x - middle)/(x + middle)."""
    angles = [mp.pi * (k + 0.5) / count for k in range(count)]
    values = [function(middle * (1 + mp.cos(angle)) / (1 - mp.cos(angle))) for angle in angles]
    sums = [mp.fdot(values, [mp.cos(j * angle) for angle in angles]) for j in range(count)]
    return [float(total / count * (2 if j else 1)) for j, total in enumerate(sums)]


def landau_logs(omega):
    """The logarithms of the density and the distribution at omega + log(omega), each plus exp(-1 - omega)/omega."""
    height = mp.exp(-omega) / omega
    if omega > 2:

        def term(t):
            return mp.exp(-t - t / omega * mp.log(t)) * mp.sin(mp.pi * t / omega) / mp.pi

        cuts = [0, 1, 4, 16, 64]
        density, above = mp.quad(term, cuts) / omega, mp.quad(lambda t: term(t) / t, cuts)
        return mp.log(density) + height / mp.e, mp.log1p(-above) + height / mp.e

    def depth(angle):  # along the path of steepest descent
        return height * angle / mp.sin(angle) * mp.exp(-angle * mp.cot(angle))

    def weight(angle):
        return mp.exp(height / mp.e - depth(angle)) / mp.pi

    cuts = mp.linspace(0, min(2.8, 30 * mp.sqrt(omega)), 9)
    return mp.log(mp.quad(lambda angle: depth(angle) * weight(angle), cuts)), mp.log(mp.quad(weight, cuts))


def landau_density(omega):
    return landau_logs(omega)[0] + mp.log(omega) / 2 + 1.5 * mp.log1p(omega)


def landau_distribution(omega):
    return (landau_logs(omega)[1] + mp.log1p(1 / omega) / 2) * (1 + omega)


print('"""These Chebyshev coefficients are written by scripts/shape_series.py."""\n')
print(f"ERFCX_MIDDLE = {ERFCX_MIDDLE}")
print(f"LANDAU_MIDDLE = {LANDAU_MIDDLE}")
for name, values in {
    "ERFCX": series(lambda x: (1 + 2 * x) * mp.erfc(x) * mp.exp(x * x), ERFCX_MIDDLE, 24),
    "LANDAU_DENSITY": series(landau_density, LANDAU_MIDDLE, 56),
    "LANDAU_DISTRIBUTION": series(landau_distribution, LANDAU_MIDDLE, 80),
}.items():
    print(f"{name} = (\n" + "".join(f"    {value!r},\n" for value in values) + ")")
