"""One pass of the main kernel beside the processor's measured peak, on x86-64: python benchmarks/kernel.py"""

import ctypes
import re
from collections import Counter

import llvmlite.binding as llvm
from timing import MIXTURE, RANGE, START, fastest, hardware, mixture_events

import keenfit as kf
from keenfit.engine.runtime.jit import MachineCode, register_width
from keenfit.engine.runtime.threads import single_threaded
from keenfit.engine.targets.codegen import Generator
from keenfit.minima.request import parameter_space
from keenfit.solve.objective import ONLY_ROW

KINDS = {"vfm": "multiply", "vfnm": "multiply", "vmul": "multiply", "vadd": "add", "vsub": "add", "vdiv": "divide"}
LOOP = re.compile(r"^(\.LBB\w+):\n((?:\t.*\n)*?)\tj\w+\t\1\n", re.MULTILINE)


def instructions(kernel):
    """Those of all its loops over the data, by kind. A multiply-add counts as one multiplication."""
    features = llvm.get_host_cpu_features().flatten()
    machine = llvm.Target.from_default_triple().create_target_machine(llvm.get_host_cpu_name(), features)
    text = machine.emit_assembly(llvm.parse_assembly(Generator(kernel.outputs, register_width(), False).text()))
    lines = [line.split() for _, body in LOOP.findall(text) for line in body.splitlines() if re.search("[yz]mm", line)]
    found = Counter()
    for name, *operands in lines:
        if name.startswith("vmov"):
            found["store"] += operands[-1].endswith(")")
        elif "broadcast" not in name:
            found[next((kind for start, kind in KINDS.items() if name.startswith(start)), "logic")] += 1
    return found


def peak(multiplications, additions, turns=5_000_000):
    """Operations a second of a loop in which so many chains of each kind run side by side, in registers."""
    vector = f"<{register_width()} x double>"
    steps = [f"fmul {vector} %old{k}, %one" for k in range(multiplications)]
    steps += [f"fadd {vector} %old{k + multiplications}, %one" for k in range(additions)]
    text = "\n".join(
        [
            f"define i64 @peak(ptr %memory) {{\nentry:\n%one = load {vector}, ptr %memory, align 8",
            *(f"%first{k} = load volatile {vector}, ptr %memory, align 8" for k in range(len(steps))),
            "br label %loop\nloop:\n%turn = phi i64 [0, %entry], [%next, %loop]",
            *(f"%old{k} = phi {vector} [%first{k}, %entry], [%new{k}, %loop]" for k in range(len(steps))),
            *(f"%new{k} = {step}" for k, step in enumerate(steps)),
            f"%next = add i64 %turn, 1\n%more = icmp slt i64 %next, {turns}",
            "br i1 %more, label %loop, label %done\ndone:",
            *(f"store volatile {vector} %new{k}, ptr %memory, align 8" for k in reversed(range(len(steps)))),
            "ret i64 0\n}",
        ]
    )
    code, ones = MachineCode(text, "peak", [ctypes.c_void_p]), (ctypes.c_double * 8)(*[1] * 8)
    return len(steps) * register_width() * turns / fastest(lambda: code.call(ones))[1]


if __name__ == "__main__":
    print(hardware())
    cost = kf.Unbinned(MIXTURE, mixture_events(250_000), range=RANGE)
    space, start = parameter_space(cost, START, None, None, False)
    objective = cost.objective(space)
    with single_threaded():
        each = fastest(lambda: objective.quadratics(start[None], ONLY_ROW))[1] / cost.extent.size
    counts = instructions(objective._kernel("all", False))
    operations, best = counts.total() - counts["store"], peak(7, 7)
    print(f"One pass with gradient and Hessian, one core: {1e9 * each:.3g} ns an event, for {dict(counts)}")
    print(f"{operations / each:.3g} operations a second: {operations / each / best:.0%} of a peak of {best:.3g}")
    print(f"The multipliers are busy for {counts['multiply'] / each / peak(14, 0):.0%} of the time")
