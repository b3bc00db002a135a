# --8<-- [start:imports]
import matplotlib.pyplot as plt
import numpy as np

import keenfit as kf

rng = np.random.default_rng(1)
# --8<-- [end:imports]

# --8<-- [start:impedance]
f, circuit = np.geomspace(1, 1e5, 40), "r0 + r/(1 + (2j*pi*x*tau)^n)"
z = kf.simulate(circuit, f, {"r0": 20, "r": 250, "tau": 1e-3, "n": 0.85}, 0)
z += 0.02 * abs(z) * (rng.normal(size=40) + 1j * rng.normal(size=40))
cell = kf.fit(kf.LeastSquares(circuit, f, z, relative=0.02))
cell.plot()[0].figure.savefig("impedance.png", dpi=60)
# --8<-- [end:impedance]

# --8<-- [start:map]
shift, (row, column) = np.linspace(500, 540, 60), np.mgrid[-1:1:40j, -1:1:40j]
strained = 520 + 2 * np.exp(-4 * (row**2 + column**2))[..., None]
cube = rng.poisson(5 + 200 / (1 + ((shift - strained) / 2) ** 2))
pixels = kf.fit_many(kf.Counts(kf.peaks(1, "lorentzian") + kf.baseline("constant"), shift, cube))
figure, ax = plt.subplots(layout="constrained")
figure.colorbar(ax.imshow(pixels.values["position1"]), label="position / cm$^{-1}$")
figure.savefig("map.png")
# --8<-- [end:map]

# --8<-- [start:posterior]
true = rng.uniform(0, 10, 25)
x, y = rng.normal(true, 0.3), rng.normal(1 + 0.8 * true, 0.9)
drawn = kf.fit_line(x, y, 0.4, xerr=0.3, scatter="scatter").posterior(rng=1)
drawn.plot()[0, 0].figure.savefig("posterior.png")
# --8<-- [end:posterior]

# --8<-- [start:scan]
mass = kf.sample("150*normal(125, 1.5) + 20000*power_law(4)", 20150, {}, range=(100, 160), rng=rng)
cost = kf.Unbinned("ns*normal(m, 1.5) + nb*power_law(k)", mass, range=(100, 160))
scan = kf.scan(cost, "ns", over={"m": np.arange(108, 153)})
scan.plot()[0].figure.savefig("scan.png")
# --8<-- [end:scan]
