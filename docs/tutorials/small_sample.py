# --8<-- [start:fit]
import keenfit as kf

model = "z*normal(mu, sigma) + (1-z)*exponential(tau)"
truth = {"z": 0.45, "mu": 1.0, "sigma": 0.08, "tau": 1.0}
events = kf.sample(model, 90, truth, range=(0, 2), rng=4)

peak = kf.fit(kf.Unbinned(model, events, range=(0, 2)))
print(peak)
peak.plot().figure.savefig("small_sample.png")
# --8<-- [end:fit]

# --8<-- [start:interval]
low, high = peak.interval("tau")
print(f"tau = {peak.values['tau']:.2f} ± {peak.errors['tau']:.2f}, or from {low:.2f} to {high:.2f}")
print(f"goodness of fit: p = {peak.goodness(rng=1):.2f}")
peak.profile("tau", sigmas=2.2).plot().figure.savefig("profile.png")
# --8<-- [end:interval]

# --8<-- [start:bins]
study = kf.compare_binnings(model, events, [50, 7], range=(0, 2))
print(study)
study.results[50].plot().figure.savefig("binned.png")
# --8<-- [end:bins]
