"""Time and memory against the number of events, and the speed of the kernel: python benchmarks/scaling.py"""

import sys
import tracemalloc
from collections import Counter
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
from timing import MIXTURE, RANGE, START, fastest, hardware, mixture_events, seconds, tuned_minuit

import keenfit as kf
from keenfit.engine.runtime.threads import single_threaded
from keenfit.objective.objective import ONLY_ROW
from keenfit.solve.request import parameter_space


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


def kernel():
    """One pass on one core, and the vector instructions in its loop."""
    cost = kf.Unbinned(MIXTURE, mixture_events(250_000), range=RANGE)
    space, start = parameter_space(cost, START, None, None, False)
    objective = cost.objective(space)
    with single_threaded():
        duration = fastest(lambda: objective.quadratics(start[None], ONLY_ROW))[1]
    print(f"\nOne pass with gradient and Hessian, one core: {1e9 * duration / cost.extent.size:.3g} ns an event")
    counts = loop_operations(objective._kernel("all", False))
    print(f"Operations an event: {sum(counts.values())} ({dict(counts)})")
    print(
        f"That is {sum(counts.values()) * cost.extent.size / duration / 1e9:.3g} thousand million operations a second"
    )


def loop_operations(kernel):
    """The arithmetic instructions of the innermost loop in the machine code, for one event."""
    import llvmlite.binding as llvm

    from keenfit.engine.runtime.jit import register_width
    from keenfit.engine.targets.codegen import Generator

    features = llvm.get_host_cpu_features().flatten()
    machine = llvm.Target.from_default_triple().create_target_machine(llvm.get_host_cpu_name(), features)
    text = machine.emit_assembly(llvm.parse_assembly(Generator(kernel.outputs, kernel.width, False).text()))
    loop = max(text.split("\n.LBB"), key=lambda block: block.count("ymm") + block.count("zmm"))
    kinds = {
        "vfm": "multiply-add",
        "vfnm": "multiply-add",
        "vmul": "multiply",
        "vadd": "add",
        "vsub": "add",
        "vdiv": "divide",
    }
    names = [line.split()[0] for line in loop.splitlines() if line.strip().startswith("v")]
    found = Counter(
        next((kind for start, kind in kinds.items() if name.startswith(start)), "logic")
        for name in names
        if not name.startswith(("vmov", "vbroadcast", "vpbroadcast"))
    )
    return {kind: count * register_width() / kernel.width for kind, count in found.items()}


if __name__ == "__main__":
    print(hardware() + "\n")
    if "kernel" not in sys.argv:
        sizes()
    kernel()
