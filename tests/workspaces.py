"""Random HistFactory workspaces, with every kind of modifier."""

import numpy as np


def modifier(kind, name, data=None):
    return {"name": name, "type": kind, "data": data}


def random_sample(rng, channel, name, bins, sources, rough, size):
    nominal = size * rng.uniform(3, 40, bins) * (rng.random(bins) > 0.15 * rough * (name != "b0"))
    modifiers = [modifier("lumi", "lumi")] * (rng.random() < 0.7)
    for source in sources:
        if rng.random() < 0.5:
            up = rng.uniform(0.98, 1.1)
            modifiers.append(modifier("normsys", source, {"lo": rng.uniform(0.8, 1.02) if rough else 1 / up, "hi": up}))
        if rng.random() < 0.4:
            shift, bend = nominal * rng.normal(0, 0.05, bins), nominal * rng.normal(0, 0.01 if rough else 0.002, bins)
            sides = {"lo_data": (nominal - shift + bend).tolist(), "hi_data": (nominal + shift + bend).tolist()}
            modifiers.append(modifier("histosys", source, sides))
    errors = (nominal * rng.uniform(0.02, 0.3, bins) / size**0.5 * (rng.random(bins) > 0.2 * rough)).tolist()
    if name == "signal":
        modifiers.append(modifier("normfactor", "mu"))
    elif rng.random() < 0.5:
        modifiers.append(modifier("staterror", f"staterror_{channel}", errors))
    else:
        modifiers.append(modifier("shapesys", f"shape_{channel}_{name}", errors))
    if name == "b1":
        modifiers.append(modifier("shapefactor", f"free{bins}") if rough else modifier("normfactor", "k"))
    return {"name": name, "data": (nominal / (4 if name == "signal" else 1)).tolist(), "modifiers": modifiers}


def random_workspace(seed, channels=3, bins=4, sources=4, rough=False, size=1):
    """A ``rough`` one has empty bins, errors of 0 and free shapes, and may not be fit to fit."""
    rng, made, seen = np.random.default_rng(seed), [], []
    for channel in rng.permutation([f"region{k}" for k in range(channels)]).tolist():
        count, names = int(rng.integers(1, bins + 1)) if rough else bins, [f"s{k}" for k in range(sources)]
        samples = [
            random_sample(rng, channel, name, count, names, rough, size) for name in ("signal", "b0", "b1", "b2")
        ]
        made.append({"name": channel, "samples": samples})
        seen.append({"name": channel, "data": rng.poisson(np.sum([one["data"] for one in samples[1:]], 0)).tolist()})
    lumi = {"name": "lumi", "auxdata": [1.0], "sigmas": [0.02], "inits": [1.0], "bounds": [[0.9, 1.1]]}
    settings = [lumi | {"fixed": bool(rng.random() < 0.3)}] + [{"name": "s0", "auxdata": [0.3], "inits": [0.1]}] * rough
    measurement = {"name": "m", "config": {"poi": "mu", "parameters": settings}}
    return {"channels": made, "observations": seen[::-1], "measurements": [measurement], "version": "1.0.0"}


def background_and_patches(seed, places):
    """The signal is stronger where its first coordinate is smaller."""
    whole, patches = random_workspace(seed), []
    signals = [channel["samples"].pop(0) for channel in whole["channels"]]
    for place in places:
        values = [
            one | {"data": [v * 300 / place[0] for v in one["data"]], "modifiers": one["modifiers"][-1:]}
            for one in signals
        ]
        operations = [{"op": "add", "path": f"/channels/{k}/samples/0", "value": one} for k, one in enumerate(values)]
        patches.append(
            {"metadata": {"name": "m_" + "_".join(map(str, place)), "values": list(place)}, "patch": operations}
        )
    return whole, {"metadata": {"labels": ["m1", "m2"][: len(places[0])]}, "patches": patches, "version": "1.0.0"}
