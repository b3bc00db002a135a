# --8<-- [start:data]
import numpy as np

import keenfit as kf

shift = np.linspace(1000, 1800, 500)
bands = "9000*pseudo_voigt(1350, 90, 0.8) + 7000*pseudo_voigt(1582, 36, 0.8) + 1500*pseudo_voigt(1620, 26, 0.8)"
counts = np.random.default_rng(2).poisson(kf.simulate(f"8*({bands}) + 500*exp(-(x - 1000)/900)", shift, {}, 0))
# --8<-- [end:data]

# --8<-- [start:count]
under = kf.baseline("quadratic")
fits = {
    f"{n} bands": kf.fit(kf.Counts(kf.peaks(n, "pseudo_voigt", shared="eta") + under, shift, counts)) for n in (2, 3)
}
print(kf.compare(fits))
# --8<-- [end:count]

# --8<-- [start:peaks]
result = fits["3 bands"]
print(result.peaks())
print("D/G =", result.derive("area1/area2"))
ax = result.plot(labels=["D", "G", "D′", "fluorescence"], xlabel="Raman shift / cm$^{-1}$", box=False)
ax.figure.savefig("spectrum.png")
# --8<-- [end:peaks]
