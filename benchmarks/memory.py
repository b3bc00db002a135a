"""Memory over many fits: python benchmarks/memory.py (Linux)"""

import gc
from pathlib import Path

import numpy as np

import keenfit as kf

X = np.linspace(0, 5, 30)
Y = np.random.default_rng(0).normal(3 * np.exp(-X / 2), 0.05)


def megabytes(field):
    gc.collect()
    return (
        next(int(line.split()[1]) for line in Path("/proc/self/status").read_text().splitlines() if field in line) / 1e3
    )


def loop(label, model_of):
    readings = []
    for k in range(10_000):
        kf.fit(kf.LeastSquares(model_of(k), X, Y, 0.05), start={"a": 3, "t": 2}, search=False)
        if k % 2000 == 1999:
            readings.append(f"{megabytes('VmRSS'):.0f}")
    print(f"{label}: {', '.join(readings)} MB after each 2,000 fits", flush=True)


def new_structure(k):
    nested = "x"
    for digit in f"{k:04}":
        nested = [
            "abs(_)",
            "(_ + x)",
            "(_ * x)",
            "sqrt(_)",
            "(_ + 1)",
            "(_ / 2)",
            "(_ + 2)",
            "(x + _)",
            "(1 + _)",
            "(2 + _)",
        ][int(digit)].replace("_", nested)
    return f"a*exp(-x/t) + 1e-9*{nested}"


def million():
    rows = np.random.default_rng(1).normal(3 * np.exp(-X / 2), 0.05, (1_000_000, len(X)))
    before = megabytes("VmRSS")
    fits = kf.fit_many(kf.LeastSquares("a*exp(-x/t)", X, rows, 0.05), start={"a": 3, "t": 2})
    print(
        f"{fits.valid.sum():,} fits in one call: {megabytes('VmHWM') - before:.0f} MB beyond the input, output included"
    )


if __name__ == "__main__":
    million()
    loop("The same model", lambda k: "a*exp(-x/t)")
    loop("Ever new closures", lambda k: lambda x, a, t: a * np.exp(-x / t) + 1e-9 * k)
    loop("Ever new structures, each compiled", new_structure)
