"""Time to load a clean CSV file and take all its columns: keenfit beside pandas.

Run as ``python benchmarks/reading.py [--rows N] [--repeats N]``.
"""

from __future__ import annotations

import argparse
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv

from keenfit.files.reading import read


def write_sample(path: Path, rows: int, decimals: int | None) -> None:
    rng = np.random.default_rng(0)
    x = rng.uniform(0, 100, rows)
    columns = {"x": x, "y": 2 * x + rng.normal(size=rows), "yerr": rng.uniform(0.5, 1.5, rows)}
    if decimals is not None:
        columns = {name: values.round(decimals) for name, values in columns.items()}
    pyarrow.csv.write_csv(pa.table(columns), path)


def with_keenfit(path: Path) -> list[np.ndarray]:
    return list(read(path).values())


def with_pandas(path: Path) -> list[np.ndarray]:
    return [column.to_numpy() for _, column in pd.read_csv(path).items()]


def best_time(load: Callable[[Path], object], path: Path, repeats: int) -> float:
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        load(path)
        times.append(time.perf_counter() - start)
    return min(times)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=10_000_000)
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    print(f"{options.rows:,} rows of 3 columns, best of {options.repeats}")
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "sample.csv")
        for title, decimals in (("3 decimals", 3), ("all digits", None)):
            write_sample(path, options.rows, decimals)
            ours, theirs = (best_time(load, path, options.repeats) for load in (with_keenfit, with_pandas))
            size = path.stat().st_size / 1e6
            print(f"{title} ({size:.0f} MB): keenfit {ours:.2f} s, pandas {theirs:.2f} s, ratio {ours / theirs:.2f}")


if __name__ == "__main__":
    main()
