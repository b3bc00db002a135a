# --8<-- [start:data]
import matplotlib.pyplot as plt
import numpy as np

import keenfit as kf

t, wavelength = np.geomspace(0.05, 30, 50), np.linspace(450, 700, 120)[:, None]
early, late = (np.exp(-0.5 * ((wavelength - middle) / 35) ** 2) for middle in (530, 600))
traces = np.random.default_rng(1).normal(early * np.exp(-t / 0.8) - 0.6 * late * np.exp(-t / 5), 0.04)
cost = kf.LeastSquares("a*exp(-x/fast) + b*exp(-x/slow)", t, traces, 0.04)
# --8<-- [end:data]

# --8<-- [start:alone]
alone = kf.fit(kf.LeastSquares("a*exp(-x/fast) + b*exp(-x/slow)", t, traces[52], 0.04), start={"fast": 1, "slow": 4})
print("fast =", alone.derive("fast"), "and slow =", alone.derive("slow"))
# --8<-- [end:alone]

# --8<-- [start:together]
result = kf.fit(cost, shared=["fast", "slow"], start={"fast": 1, "slow": 4})
print(result)
# --8<-- [end:together]

# --8<-- [start:spectra]
figure, (left, right) = plt.subplots(1, 2, figsize=(10, 4), layout="constrained")
for name, lifetime in (("a", "fast"), ("b", "slow")):
    left.errorbar(wavelength[:, 0], result.values[name], result.errors[name], fmt=".", label=lifetime)
left.set(xlabel="wavelength / nm", ylabel="amplitude")
left.legend()
result.plot(right, part=52, logx=True, xlabel="$t$ / ps", ylabel="signal", box=False)
figure.savefig("kinetics.png")
# --8<-- [end:spectra]
