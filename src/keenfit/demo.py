"""``python -m keenfit.demo``: fit a simulated peak with no start values, and write demo.png."""

from __future__ import annotations

import keenfit as kf


def main() -> None:
    """Draw events from a model, fit it to them, and show the result."""
    model = "signal*normal(mass, width) + background*exponential(tau)"
    truth = {"signal": 600, "mass": 3.097, "width": 0.03, "background": 2400, "tau": 0.6}
    events = kf.sample(model, 3000, truth, range=(2.8, 3.4), rng=1)
    result = kf.fit(kf.Unbinned(model, events, range=(2.8, 3.4)))
    print(result)
    result.plot(xlabel="mass / GeV").figure.savefig("demo.png", dpi=120)
    print("\nThe plot is in demo.png.")


if __name__ == "__main__":
    main()
