# --8<-- [start:fit]
import numpy as np

import keenfit as kf

rng = np.random.default_rng(5)
mass = np.append(100 + rng.exponential(30, 900), rng.normal(125, 1.5, 28))
cost = kf.Unbinned("ns*normal(m, 1.5) + nb*exponential(tau)", mass[mass < 160], range=(100, 160))

known = kf.fit(cost, fixed={"m": 125})
print(known)
known.plot().figure.savefig("search.png")
# --8<-- [end:fit]

# --8<-- [start:significance]
local = known.significance("ns")
anywhere = kf.fit(cost, limits={"m": (103, 157)})
overall = anywhere.significance("ns", toys=2000, rng=1)
print(f"at 125: {local:.2f}σ; anywhere in the range: {overall:.2f}σ")
# --8<-- [end:significance]

# --8<-- [start:limit]
elsewhere = kf.fit(cost, fixed={"m": 145})
limit = elsewhere.upper_limit("ns")
print(limit)
print(elsewhere.upper_limit("ns", toys=0))
# --8<-- [end:limit]
