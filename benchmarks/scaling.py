"""Time and memory against the number of events: python benchmarks/scaling.py"""

import tracemalloc
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
from timing import MIXTURE, RANGE, START, fastest, hardware, mixture_events, seconds, tuned_minuit

import keenfit as kf


def sizes():
    print("| Events | Time | For each event | Extra memory |\n|---|---|---|---|")
    ours, theirs = {}, {}
    for count in 10 ** np.arange(2, 9):
        events = mixture_events(count)

        def job(events=events):
            return kf.fit(kf.Unbinned(MIXTURE, events, range=RANGE), start=START).errors

        ours[count] = fastest(job)[1]
        tracemalloc.start()
        job()
        extra = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        print(f"| {count:,} | {seconds(ours[count])} | {1e9 * ours[count] / count:.3g} ns | {extra / 1e6:.1f} MB |")
        if count <= 10**7:
            theirs[count] = fastest(lambda events=events: tuned_minuit(events), least=1)[1]
    figure, ax = plt.subplots(figsize=(6, 3.8), layout="constrained")
    ax.loglog(*zip(*theirs.items(), strict=True), "s-", color="#D55E00", label="iminuit, hand-tuned numba")
    ax.loglog(*zip(*ours.items(), strict=True), "o-", color="#0072B2", label="keenfit")
    ax.set(xlabel="events", ylabel="whole fit with errors / s")
    ax.grid(alpha=0.3)
    ax.legend(frameon=False)
    figure.savefig(Path(__file__).parent.parent / "docs" / "figures" / "scaling.png", dpi=110)


if __name__ == "__main__":
    print(hardware() + "\n")
    sizes()
