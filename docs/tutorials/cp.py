# --8<-- [start:data]
import numpy as np

import keenfit as kf

rng = np.random.default_rng(3)
RANGES, RUNS, TAGS = {"m": (5200, 5400), "t": (0.3, 12)}, {"run": [1, 2]}, {"q": [-1, 1]}
PEAK = "where(run == 1, f, 1 - f)*normal(mu, where(run == 1, s1, s2), of=m)"
MASS = f"ns*{PEAK} + nb*where(run == 1, g, 1 - g)*exponential(slope, of=m)"
# q is the tag and w its chance to be wrong. The acceptance rises with the decay time.
DECAY = "oscillating_decay(tau, dm, q*(1 - 2*w)*C, -q*(1 - 2*w)*S)"
TIME = f"(1 - exp(-t/0.5))*convolve({DECAY}, normal(0, dt), of=t)"


def simulated(count, mass, time, values):
    known = {"w": rng.uniform(0.1, 0.35, count), "dt": rng.gamma(9, 0.006, count)}
    masses = kf.sample(mass, count, {}, range={"m": RANGES["m"]}, categories=RUNS, rng=rng)
    return masses | kf.sample(time, count, values, range={"t": RANGES["t"]}, categories=TAGS, given=known, rng=rng)


truth = {"tau": 1.52, "dm": 0.507, "C": 0.0, "S": 0.7}
signal = simulated(8000, "run*normal(5280, 12 - 2*run, of=m)", TIME, truth)
short = "(1 + q*w/20)*exponnorm(0, 2*dt, 0.6, of=t)"
background = simulated(10_000, "(3 - run)*exponential(300, of=m)", short, {})
events = {name: np.append(signal[name], background[name]) for name in signal}
# --8<-- [end:data]

# --8<-- [start:mass]
mass = kf.fit(kf.Unbinned(MASS, events, range={"m": RANGES["m"]}, categories=RUNS))
ax = mass.plot(where={"run": 2}, labels={"ns": "$B^0$", "nb": "combinatorial"}, xlabel="$m$ / MeV")
ax.figure.savefig("cp_mass.png")
print(mass.toys(300, rng=1))
# --8<-- [end:mass]

# --8<-- [start:time]
weights = mass.sweights()["ns"]
cost = kf.Unbinned(TIME, events, range={"t": RANGES["t"]}, categories=TAGS, given=["w", "dt"], weights=weights)
blind = kf.fit(cost, fixed={"dm": 0.507}, blind={"S": "quince marmalade", "C": "a long weekend"})
print(blind)
# --8<-- [end:time]

# --8<-- [start:check]
study = blind.toys(100, values={"S": 0.5, "C": 0}, rng=2)
print(f"S: bias {study.bias['S']:+.3f}, coverage {study.coverage['S']:.0%}")
# --8<-- [end:check]

# --8<-- [start:open]
final = kf.fit(cost, fixed={"dm": 0.507})
final.plot(asymmetry="q", bins=12, xlabel="$t$ / ps").figure.savefig("cp_asymmetry.png")
print(f"S = {final.values['S']:.3f} ± {final.errors['S']:.3f}")
# --8<-- [end:open]
