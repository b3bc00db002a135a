"""This module says how many events a part of a fit expects, and by which weights they split into its sources."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from keenfit.costs.curves import note_on_areas
from keenfit.costs.experiment import Experiment
from keenfit.costs.unbinned.sweights import sweights
from keenfit.engine.ir.graph import Array
from keenfit.errors import InputError
from keenfit.inference.records.record import Part, Record


def expected_counts(record: Record, part: Part) -> Array:
    """Return the counts that a part expects in each of its bins."""
    record.fit("expected")
    term, places, _ = record.chosen_part(part)
    means = term.bin_means(record.estimate.values[None, places]) if isinstance(term, Experiment) else None
    if means is None:
        raise InputError("expected() is for binned and template fits. Use predict(x).")
    return np.array(means[0])


def note_on_peaks(record: Record, part: Part) -> str:
    """Return what a table of a part's peaks must say of the unit of their areas, if anything."""
    return note_on_areas(record.chosen_part(part).term) if record.has_data else ""


def sweights_of(record: Record, part: Part) -> Mapping[str, Array]:
    """Return, for each yield of a part, the weights of its events that project that component out."""
    term, places, _ = record.chosen_part(part)
    estimate = record.estimate.of(places)
    return sweights(term, estimate.values, estimate.errors != 0)
