# --8<-- [start:data]
import numpy as np

import keenfit as kf

rng = np.random.default_rng(4)
standards = np.repeat([1.0, 2, 5, 10, 15, 20], 2)  # mg/l
signal = 0.052 * standards / (1 + standards / 90)
absorbance = rng.normal(signal, np.hypot(0.002, 0.01 * signal))
# --8<-- [end:data]

# --8<-- [start:curve]
line, bent = (
    kf.fit(kf.LeastSquares(model, standards, absorbance, 0.002, relative=0.01)) for model in ("a*x", "a*x + b*x^2")
)
print(kf.compare(line, bent))
# --8<-- [end:curve]

# --8<-- [start:reading]
sample = bent.invert(0.52)
print("one reading:", sample, "mg/l")
print("the curve alone:", bent.invert(0.52, yerr=0), "mg/l")

ax, grid = bent.plot(xlabel="concentration / (mg/l)", ylabel="absorbance"), np.linspace(1, 20)
for side in (-1, 1):
    ax.plot(grid, bent.predict(grid) + side * bent.band(grid, 0.95, prediction=True), ":", color="grey")
ax.figure.savefig("calibration.png")
# --8<-- [end:reading]
