"""Threads, caches and memory."""

import gc
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import keenfit as kf
from keenfit.engine.runtime import kernel
from keenfit.engine.runtime.jit import address
from keenfit.solve import runs

MIXTURE = "z*normal(mu, sigma) + (1-z)*exponential(tau)"
TRUTH = {"z": 0.4, "mu": 1.0, "sigma": 0.1, "tau": 1.0}
X = np.linspace(0, 1, 30)


def test_the_number_of_threads_changes_no_bit(monkeypatch):
    events, answers = kf.sample(MIXTURE, 400_000, TRUTH, range=(0, 2), rng=0), []
    for threads in "125":
        monkeypatch.setenv("KEENFIT_THREADS", threads)
        large, small = (kf.fit(kf.Unbinned(MIXTURE, x, range=(0, 2)), start=TRUTH) for x in (events, events[:300]))
        answers.append((dict(large.values), large.covariance.tolist(), small.toys(600, rng=1).values["mu"].tolist()))
    assert answers[0] == answers[1] == answers[2]


def test_the_address_of_any_array_is_numpys_and_holds_no_reference():
    table = np.arange(12.0).reshape(3, 4)
    for array in (table, table[1:], table.T[::-1], table[:0], np.broadcast_to(1.0, 5), np.array(3), table > 2):
        references = sys.getrefcount(array)
        assert address(array) == array.ctypes.data
        assert sys.getrefcount(array) == references
    with pytest.raises(TypeError):
        address([1.0])


def test_a_bad_number_of_threads_is_named(monkeypatch):
    monkeypatch.setenv("KEENFIT_THREADS", "many")
    with pytest.raises(kf.InputError, match="KEENFIT_THREADS"):
        kf.fit_many(kf.LeastSquares("a*x", X, np.ones((5000, 30)), 1))


def test_fits_in_the_users_threads():
    def slope(k):
        return kf.fit(kf.LeastSquares("a*x" + " + sin(x)" * k, X, k * (X + np.sin(X)), 0.1)).values["a"]

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(slope, range(1, 9))) == pytest.approx(range(1, 9))


def test_fifty_costs_of_one_structure_share_their_kernels():
    def fitted(count):
        costs = [
            kf.LeastSquares(f"a{k}*tanh(x/w) + {k + 3}", X, (k + 1) * np.tanh(X / 0.4) + k + 3, 0.1)
            for k in range(count)
        ]
        return kf.fit(sum(costs), start={"w": 0.5} | {f"a{k}": 1 for k in range(count)})

    fitted(2)
    before = kernel.compile_kernel.cache_info().misses
    assert fitted(50).values["w"] == pytest.approx(0.4)
    assert kernel.compile_kernel.cache_info().misses == before


def test_a_closure_that_changed_is_traced_again():
    def model(x, a):
        return a * x**power

    for power in (1.5, 3.5):
        assert kf.fit(kf.LeastSquares(model, X, 2 * X**power, 0.1)).values["a"] == pytest.approx(2)


def test_nothing_accumulates_over_ever_new_constants():
    def objects_after(numbers):
        for k in numbers:
            kf.fit(kf.LeastSquares(f"a*exp(-x/tau) + {k}.25", X, np.exp(-X) + k + 0.25, 0.1), start={"a": 1, "tau": 1})
        gc.collect()
        return sum(str(type(one).__module__).startswith("keenfit") for one in gc.get_objects())

    filled = objects_after(range(300))
    assert objects_after(range(300, 800)) < filled + 50


# In a process of its own: memory that other tests have freed would hide a leak, and their tables would seem to be one.
LOOPS = """
import gc, mmap, tracemalloc
import numpy as np, keenfit as kf
x = np.linspace(0, 1, 30)

def fitted(model, y):
    return kf.fit(kf.LeastSquares(model, x, y, 0.1), start={"a": 1, "tau": 1})

def one_model(k):
    return fitted("a*exp(-x/tau)", np.exp(-x) * (1 + k / 1000))

def new_constants(k):
    return fitted(f"a*exp(-x/tau) + {k}.25", np.exp(-x) + k + 0.25)

def new_closures(k):
    return fitted(lambda x, a, tau: a * np.exp(-x / tau) + (k + 0.25), np.exp(-x) + k + 0.25)

def new_code(k):
    def model(x, a):
        y = x
        for bit in range(9):
            y = np.sqrt(y + x) if k >> bit & 1 else y * x + x
        return a * y
    return kf.fit(kf.LeastSquares(model, x, model(x, 2), 0.1), start={"a": 1})

def traced():
    return tracemalloc.get_traced_memory()[0]

def resident():
    with open("/proc/self/statm") as pages:
        return int(pages.read().split()[1]) * mmap.PAGESIZE

def growth(measure, fit, numbers):
    gc.collect()
    before = measure()
    for k in numbers:
        fit(k)
    gc.collect()
    return measure() - before
"""


def numbers_printed_by(script):
    done = subprocess.run([sys.executable, "-c", LOOPS + script], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return map(int, done.stdout.split())


@pytest.mark.parametrize("fit", ["one_model", "new_constants", "new_closures"])
@pytest.mark.processes
@pytest.mark.long
def test_500_fits_leave_fewer_bytes_than_50_results_take(fit):
    leaked, kept = numbers_printed_by(f"""
{fit}(0)
tracemalloc.start()
growth(traced, {fit}, range(600))
results = []
print(growth(traced, {fit}, range(600, 1100)), growth(traced, lambda k: results.append({fit}(k)), range(1100, 1150)))
""")
    assert leaked < 100_000 < kept


@pytest.mark.skipif(sys.platform != "linux", reason="Resident memory is read from /proc.")
@pytest.mark.processes
@pytest.mark.long
def test_compiled_code_is_given_back():
    """A kernel takes about 1 MB, which Python does not see. The first 200 fill the caches."""
    leaked, compiled = numbers_printed_by("""
from keenfit.engine.runtime.kernel import compile_kernel
growth(resident, new_code, range(200))
before = compile_kernel.cache_info().misses
print(growth(resident, new_code, range(200, 260)), compile_kernel.cache_info().misses - before)
""")
    assert compiled >= 60
    assert leaked < 5e6


@pytest.mark.processes
def test_a_script_loads_little_and_ends_quietly():
    script = (
        "import sys, keenfit as kf;"
        "kf.fit(kf.LeastSquares('a*exp(-x/t)', [0, 1, 2], [4, 2, 1], 0.1), start=dict(a=3, t=1));"
        "print(sorted({'scipy', 'matplotlib', 'pyarrow', 'rich', 'typer'} & set(sys.modules)))"
    )
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert (done.stdout.strip(), done.stderr) == ("[]", "")


def test_one_process_with_numba():
    numba = pytest.importorskip("numba")
    doubled = numba.njit(lambda x: 2 * x)
    assert kf.fit_line(X, doubled(X), 0.1).values["slope"] == pytest.approx(2)
    gc.collect()
    assert kf.fit(kf.LeastSquares(lambda x, a: a * doubled(x), X, X, 0.1)).values["a"] == pytest.approx(0.5)


RACE = """
import sys
from concurrent.futures import ThreadPoolExecutor
import numpy as np, keenfit as kf
sys.setswitchinterval(1e-5)
x = np.linspace(0, 5, 30)
rows = np.random.default_rng(0).poisson(300 * np.exp(-x / 2), (6000, 30))
yerr = np.sqrt(300 * np.exp(-x / 2))
costs = [kf.LeastSquares("a*exp(-x/t)", x, rows, yerr), kf.Binned("a*exp(-x/t)", rows, np.arange(31) * 5 / 29)]
with ThreadPoolExecutor(4) as pool:
    print(*(round(fits.values["t"].mean(), 1) for fits in pool.map(kf.fit_many, 2 * costs)))
"""


@pytest.mark.processes
@pytest.mark.long
def test_threads_that_compile_the_same_code_at_once():
    done = subprocess.run([sys.executable, "-c", RACE], capture_output=True, text=True)
    assert (done.stdout.split(), done.stderr) == (["2.0"] * 4, "")


def test_the_hastily_compiled_solver_changes_no_bit(monkeypatch):
    events, answers = kf.sample(MIXTURE, 300, TRUTH, range=(0, 2), rng=1), []
    for few in (0, float("inf")):
        monkeypatch.setattr(runs, "_LITTLE_ALGEBRA", few)
        result = kf.fit(kf.Unbinned(MIXTURE, events, range=(0, 2)), start={"z": 0.9, "mu": 0.8, "sigma": 0.4, "tau": 3})
        answers.append((dict(result.values), result.covariance.tolist(), result.interval("sigma")))
    assert answers[0] == answers[1]
