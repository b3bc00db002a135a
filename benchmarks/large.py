"""Thousands of parameters, on workspaces and data that are generated here: python benchmarks/large.py [NAME ...]

For a likelihood from HEPData: python benchmarks/large.py published BACKGROUND.json PATCHSET.json SIGNAL
"""

import json
import subprocess
import sys
import tempfile
import time
import tracemalloc
import warnings
from pathlib import Path

import numpy as np
from scipy import optimize, sparse
from timing import fastest, hardware, race, report, seconds

import keenfit as kf

T, DECAYS = np.linspace(0, 10, 50), "a*exp(-x/fast) + b*exp(-x/slow)"


def modifier(kind, name, data=None):
    return {"name": name, "type": kind, "data": data}


def sample(rng, name, nominal, sources, share, *own):
    modifiers = list(own)
    for source in (f"source{k}" for k in range(sources) if rng.random() < share):
        up, shift = rng.uniform(1, 1.05), nominal * rng.normal(0, 0.02, len(nominal))
        sides = {"lo_data": (nominal - shift).tolist(), "hi_data": (nominal + 0.9 * shift).tolist()}
        modifiers += [modifier("normsys", source, {"lo": 1 / up, "hi": up}), modifier("histosys", source, sides)]
    return {"name": name, "data": nominal.tolist(), "modifiers": modifiers}


def workspace(regions, bins, samples, sources, share, statistics):
    """A search whose first two regions are controls. Each source acts on this ``share`` of the samples."""
    rng, channels, observations = np.random.default_rng(0), [], []
    for k in range(regions):
        made, size = [], 1.5 if k > 1 else 100
        for j, nominal in enumerate(size * rng.uniform(0.2, 2, (samples, bins))):
            name = f"stat{k}" if statistics == "staterror" else f"stat{k}_{j}"
            own = [
                modifier(statistics, name, (0.25 * nominal / size**0.5).tolist()),
                *[modifier("normfactor", "k")] * (not j),
            ]
            made.append(sample(rng, f"background{j}", nominal, sources, share, *own))
        channels.append({"name": f"region{k}", "samples": made})
        observations.append(
            {"name": f"region{k}", "data": rng.poisson(np.sum([one["data"] for one in made], 0)).tolist()}
        )
    measurement = {"name": "search", "config": {"poi": "mu", "parameters": []}}
    return {"channels": channels, "observations": observations, "measurements": [measurement], "version": "1.0.0"}


def signal(whole, strength):
    rng, operations = np.random.default_rng(1), []
    for k, seen in list(enumerate(whole["observations"]))[2:]:
        one = sample(
            rng, "signal", strength * rng.uniform(0, 2, len(seen["data"])), 20, 0.5, modifier("normfactor", "mu")
        )
        operations.append({"op": "add", "path": f"/channels/{k}/samples/0", "value": one})
    return operations


MEDIUM, LARGE = workspace(8, 2, 9, 108, 0.5, "staterror"), workspace(50, 1, 7, 270, 0.05, "shapesys")


def against_pyhf(work, background, patch, name):
    """Both sides start from the parsed JSON, and must agree in the parameter of this name."""
    import pyhf

    def ours():
        result = kf.fit(kf.Workspace(background, patch=patch))
        return result.values[name], result.errors[name]

    def theirs():
        pyhf.set_backend("numpy", pyhf.optimize.minuit_optimizer(strategy=1))
        whole = pyhf.Workspace(background, validate=False)
        model = whole.model(patches=[patch], validate=False)
        fitted = pyhf.infer.mle.fit(whole.data(model), model, return_uncertainties=True)
        return fitted[model.config.par_names.index(name)]

    report(work, "pyhf with Minuit", fastest(ours), fastest(theirs, 0, 0), 0.2)


def pyhf_race():
    against_pyhf("a generated workspace of 126 parameters, from parsed JSON", MEDIUM, signal(MEDIUM, 2), "k")


def published(background_path, patches_path, signal_name):
    """A likelihood from HEPData: its file of backgrounds, its patch set, and the name of one signal in that."""
    background = json.loads(Path(background_path).read_text())
    patches = json.loads(Path(patches_path).read_text())["patches"]
    [patch] = [one["patch"] for one in patches if one["metadata"]["name"] == signal_name]
    poi = background["measurements"][0]["config"]["poi"]
    against_pyhf(f"{signal_name}, from parsed JSON", background, patch, poi)


def decays(sets):
    rng = np.random.default_rng(sets)
    a, b = rng.uniform(1, 3, (2, sets, 1))
    return rng.normal(a * np.exp(-T / 0.7) + b * np.exp(-T / 4), 0.05)


def global_fit(y):
    return kf.fit(kf.LeastSquares(DECAYS, T, y, 0.05), shared=["fast", "slow"], start={"fast": 1, "slow": 3})


def scipy_race(sets=4000):
    y = decays(sets)
    error = global_fit(y).errors["slow"]

    def residuals(p):
        return (p[2:].reshape(sets, 2) @ np.exp(-T / p[:2, None]) - y).ravel()

    def jacobian(p):
        basis = np.exp(-T[:, None] / p[:2])
        shared = p[2:].reshape(sets, 1, 2) * basis * T[:, None] / p[:2] ** 2
        return sparse.hstack([shared.reshape(-1, 2), sparse.kron(sparse.eye(sets), basis)], "csr")

    def theirs():
        start, inner = np.append([1, 3], np.ones(2 * sets)), {"atol": 1e-10, "btol": 1e-10}
        return optimize.least_squares(residuals, start, jacobian, x_scale="jac", tr_options=inner).x[1], error

    race(
        "a global fit of 4,000 data sets",
        "SciPy, sparse Jacobian, no errors",
        lambda: (global_fit(y).values["slow"], error),
        theirs,
    )


def timed(work, job):
    began = time.perf_counter()
    note = job()
    print(f"| {work} | {seconds(time.perf_counter() - began)}{note if isinstance(note, str) else ''} |", flush=True)


def alone():
    print("\n| Work | Time |\n|---|---|")
    for whole in (MEDIUM, LARGE):
        cost = kf.Workspace(whole, patch=signal(whole, 2))
        result = kf.fit(cost)
        best = fastest(lambda cost=cost: kf.fit(cost))[1]
        print(f"| a workspace of {len(cost.names)} parameters, once built | {seconds(best)} |")
    timed("its impacts", lambda: result.impacts("mu"))
    timed("1,000 of its toys", lambda: f", and {(~result.toys(1000, rng=1).valid).sum()} fail")
    patches = [
        {"metadata": {"name": f"s{k}", "values": [k]}, "patch": signal(MEDIUM, 0.5 + k / 25)} for k in range(125)
    ]
    with tempfile.TemporaryDirectory() as folder:
        for name, one in (("w.json", MEDIUM), ("p.json", {"metadata": {"labels": ["k"]}, "patches": patches})):
            Path(folder, name).write_text(json.dumps(one))
        words = [sys.executable, "-m", "keenfit", "workspace", "w.json", "--patch", "p.json", "--cls", "--toys", "0"]
        timed(
            "the command, for CLs of 125 signals with 126 parameters",
            lambda: subprocess.run(words, cwd=folder, check=True, capture_output=True),
        )
    y = decays(100_000)
    global_fit(y[:100])
    timed("a global fit of 10⁵ data sets of 50 points", lambda: global_fit(y))
    tracemalloc.start()
    global_fit(y)
    print(f"| its memory, beyond the input | {tracemalloc.get_traced_memory()[1] / 1e6:.0f} MB |")
    tracemalloc.stop()
    parts = [kf.LeastSquares(f"a{k}*exp(-x/fast) + b{k}*exp(-x/slow)", T, y[k], 0.05) for k in range(1000)]
    timed("a sum of 1,000 such costs", lambda: kf.fit(sum(parts), start={"fast": 1, "slow": 3}))


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    print(f"{hardware()}\n\n| Work, with errors | Peer | Its time | keenfit | Ratio |\n|---|---|---|---|---|")
    if sys.argv[1:2] == ["published"]:
        published(*sys.argv[2:])
    for one in (pyhf_race, scipy_race, alone):
        if one.__name__ in sys.argv or not sys.argv[1:]:
            one()
