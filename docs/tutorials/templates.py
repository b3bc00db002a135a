# --8<-- [start:data]
import numpy as np

import keenfit as kf

rng, edges = np.random.default_rng(2), np.linspace(0, 6, 21)


def histogram(events):
    return np.histogram(events, edges)[0]


data = histogram(rng.normal(3, 0.8, 400)) + histogram(rng.exponential(1.5, 600))
peak, tail = rng.normal(3, 0.8, 800), rng.exponential(1.5, 800)
simulated = {"signal": histogram(peak), "background": histogram(tail)}
# --8<-- [end:data]

# --8<-- [start:fixed]
exact = kf.fit(kf.Templates(data, simulated, edges=edges, method="fixed"))
replicas = exact.bootstrap(1000, resample="templates", rng=1)
print(replicas)
# --8<-- [end:fixed]

# --8<-- [start:default]
parts = kf.fit(kf.Templates(data, simulated, edges=edges))
print(parts)
parts.plot().figure.savefig("templates.png")
# --8<-- [end:default]

# --8<-- [start:systematics]
narrower, wider = (histogram(3 + stretch * (peak - 3)) for stretch in (0.9, 1.1))
sources = {"efficiency": {"signal": 0.03}, "resolution": {"signal": (narrower, wider)}}
careful = kf.fit(kf.Templates(data, simulated, edges=edges, systematics=sources))
print(careful.impacts("signal"))
# --8<-- [end:systematics]
