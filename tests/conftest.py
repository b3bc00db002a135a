import gc

import matplotlib
import matplotlib.pyplot as plt
import pytest
from hypothesis import settings

from keenfit.engine.trace.tracing import traced_call
from keenfit.engine.trace.vocabulary import Untraceable
from keenfit.models.functions import snapshots, standins

matplotlib.use("Agg")
settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


def pytest_collection_finish():
    gc.collect()
    gc.freeze()  # or each later collection walks all that the tests have imported


@pytest.fixture(autouse=True)
def no_figure_stays_open():
    yield
    plt.close("all")


@pytest.fixture
def without_stand_ins(monkeypatch):
    """A function that uses scipy.stats, math or asarray is then called, as one that solves an ODE always is."""

    def on_tracers_alone(called, variables, parameters):
        if snapshots.snapshot_of(called.function) is None:
            raise Untraceable("it is to be called")
        return traced_call(called.direct, variables, parameters), False

    monkeypatch.setattr(standins, "rehearse", on_tracers_alone)
    snapshots.memory_for.cache_clear()


@pytest.fixture(params=["traced", "called"])
def both_ways(request):
    if request.param == "called":
        request.getfixturevalue("without_stand_ins")
