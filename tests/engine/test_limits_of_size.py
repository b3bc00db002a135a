"""Long and deep models, Ctrl-C and forks: each ends with an answer or a clear error."""

import cProfile
import json
import os
import subprocess
import sys
import tracemalloc

import numpy as np
import pytest

import keenfit as kf
from keenfit.engine.ir.graph import column, total
from keenfit.engine.runtime import kernel
from keenfit.engine.targets import assembly
from keenfit.solve.objectives import compiled

X = np.linspace(0.9, 1, 50)


def alternating(x, a):
    for _ in range(1000):
        a = -(a * x)
    return a


@pytest.mark.parametrize("model", ["a" + "*x" * 1000, "a" + "/(1/x)" * 1000, alternating], ids=["*", "/", "-"])
def test_a_product_of_a_thousand_factors(model):
    assert kf.fit(kf.LeastSquares(model, X, 3 * X**1000, 0.1)).values["a"] == pytest.approx(3)


@pytest.mark.parametrize(
    "level", ["normal(Q, p1, of=x0)", "density(Q)", "p0*Q + uniform(of=x0)", "normal(p0, p1, of=Q)"]
)
def test_deep_nesting_in_a_saved_model(level, tmp_path):
    path = tmp_path / "deep.json"
    kf.fit(kf.Unbinned("normal(m, s)", X, range=(0, 2))).save(path)
    record = json.loads(path.read_text())
    parts = (f"; q{k + 1} = {level.replace('Q', f'q{k}')}" for k in range(1500))
    record["models"][0]["formula"] = "q1500; q0 = x0" + "".join(parts)
    path.write_text(json.dumps(record))
    with pytest.raises(kf.InputError, match="nested more than 100 deep"):
        kf.load(path)


def test_the_deepest_mixture_that_a_formula_can_hold():
    model = "n*" + "(0.5*normal(m, 0.1) + 0.5*" * 32 + "uniform()" + ")" * 32
    assert kf.fit(kf.Unbinned(model, X, range=(0, 2)), start={"n": 40, "m": 1}).values["m"] == pytest.approx(0.95)


def test_shorter_blocks_give_the_same_sums(monkeypatch):
    events = kf.sample("exponnorm(0, 0.3, 1)", 700, {}, range=(-1, 6), rng=0)
    cost = kf.Unbinned("convolve(decay(tau), student_t(0, 0.3, 9))", events, range=(-1, 6))
    whole = kf.fit(cost, start={"tau": 1})
    monkeypatch.setattr(kernel, "_LONGEST_TASK", 1)
    monkeypatch.setattr(kernel, "BLOCK", 64)
    split = kf.fit(cost, start={"tau": 1})
    assert (split.values["tau"], split.errors["tau"]) == pytest.approx(
        (whole.values["tau"], whole.errors["tau"]), rel=1e-9
    )


def run(script):
    """The timeout only tells a hang from an end."""
    done = subprocess.run([sys.executable, "-W", "ignore", "-c", script], capture_output=True, text=True, timeout=60)
    return done.stdout.split(), done.stderr


INTERRUPTED = """
import _thread, threading, numpy as np, keenfit as kf
from keenfit.engine.runtime import kernel
model = "convolve(convolve(cauchy(m, 0.1), student_t(0, 0.3, 5)), johnson_su(0, s*dt, 0, 1))"
x = np.random.default_rng(0).normal(size=(%s))
run, first = kernel.Run._run, threading.Lock()
def watched(self, *args):
    if self._length > 10_000 and first.acquire(blocking=False):
        timer.start()
    return run(self, *args)
kernel.Run._run, timer = watched, threading.Timer(0.5, _thread.interrupt_main)
try:
    cost = %s
    objective = cost.objective(kf.minima.request.parameter_space(cost, None, None, None, False)[0])
    kf.engine.runtime.threads.in_parallel(lambda k: objective.quadratics(np.ones((1, 2)), np.zeros(1, int)), range(%d))
except KeyboardInterrupt:
    print("stopped")
"""


@pytest.mark.parametrize("jobs", [1, 4], ids=["one fit", "chunks of fits"])
@pytest.mark.processes
@pytest.mark.parametrize(
    ("size", "cost"),
    [
        pytest.param(5_000_000, 'kf.LeastSquares(model, {"x": x, "dt": 1 + x**2}, x, 1.0)', id="many short tasks"),
        pytest.param(
            16_000,
            'kf.Unbinned(model, {"x": x, "dt": 1 + x**2}, range={"x": (-np.inf, np.inf)}, given="dt")',
            id="a long normalisation",
        ),
    ],
)
def test_ctrl_c_stops_a_kernel_that_would_run_for_an_hour(size, cost, jobs):
    assert run(INTERRUPTED % (size, cost, jobs)) == (["stopped"], "")


ENDLESS = """
import _thread, threading, time, numpy as np
from keenfit.engine.ir.graph import column, total
from keenfit.engine.runtime import kernel, threads
a, b, c = (column(name, name) for name in "abc")
grid = np.linspace(1, 2, 10**5)
inputs = kernel.Inputs({}, grids={"a": grid, "b": grid, "c": grid})
run = kernel.Run(kernel.compile_kernel((total(total(total(a / (b + c), "c"), "b"), "a"),)), inputs, 1)
def job(k):
    if k < %d:
        return time.sleep(0.1)
    run(np.ones((1, 1)), np.zeros(1, int))
try:
    threading.Timer(0.5, _thread.interrupt_main).start()
    threads.in_parallel(job, range(%d))
except KeyboardInterrupt:
    print("stopped")
"""


@pytest.mark.processes
@pytest.mark.parametrize(("idle", "jobs"), [(0, 1), (0, 4), (1, 2)], ids=["alone", "all threads", "only a helper"])
def test_ctrl_c_stops_a_single_task_that_would_run_for_days(idle, jobs):
    assert run(ENDLESS % (idle, jobs)) == (["stopped"], "")


def test_a_watched_task_gives_the_same_sums_each_time(monkeypatch):
    a, b = column("a", "a"), column("b", "b")
    grid = np.linspace(1, 2, 5000)
    inputs = kernel.Inputs({}, grids={"a": grid, "b": grid})
    monkeypatch.setattr(kernel, "_LONGEST_TASK", 1)
    watched = kernel.Run(kernel.compile_kernel((total(total(a / b, "b"), "a"),)), inputs, 1)
    for _ in range(2):
        sums, _ = watched(np.ones((3, 1)), np.zeros(3, int))
        assert sums == pytest.approx(grid.sum() * (1 / grid).sum(), rel=1e-12)


FORKED = """
import os, signal, sys, threading, numpy as np, keenfit as kf
sys.setswitchinterval(1e-5)
x = np.linspace(0, 1, 30)
def fitted(k):
    def f(x, a, b):
        return a * x + b + sum(np.sin(x) for _ in range(k % 40)) * 0.25
    result = kf.fit(kf.LeastSquares(f, x, f(x, 2, 1) + 0.1 * np.cos(99 * x), 0.1))
    return str(result) and round(result.values["a"])
def work():
    for k in range(10**9):
        fitted(k)
threading.Thread(target=work, daemon=True).start()
codes = set()
for k in range(25):
    if not (child := os.fork()):
        signal.alarm(15)
        os._exit(fitted(k))
    codes.add(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
    if codes != {2}:
        break
print(*codes, flush=True)
os._exit(0)
"""


@pytest.mark.skipif(not hasattr(os, "fork"), reason="this system has no fork")
@pytest.mark.processes
def test_a_fork_while_another_thread_fits():
    assert run(FORKED) == (["2"], "")


FORKED_IN_AN_IMPORT = """
import os, signal, sys, threading, numpy as np, keenfit as kf
sys.path.append({folder!r})
begun, interval = threading.Event(), sys.getswitchinterval()
def f(x, a):
    import slow_module
    return a * x
threading.Thread(target=kf.LeastSquares, args=(f, [1, 2], [1, 2], 1)).start()
begun.wait()
if not (child := os.fork()):
    signal.alarm(15)
    import slow_module
    os._exit(slow_module.LAST + (sys.getswitchinterval() != interval))
print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), sys.getswitchinterval() == interval)
"""


@pytest.mark.skipif(not hasattr(os, "fork"), reason="this system has no fork")
@pytest.mark.processes
def test_a_fork_waits_for_an_import_that_needs_the_lock_of_logging(tmp_path):
    module = "import __main__, logging, time; __main__.begun.set(); time.sleep(0.2); logging.getLogger('a'); LAST = 7"
    (tmp_path / "slow_module.py").write_text(module)
    assert run(FORKED_IN_AN_IMPORT.format(folder=str(tmp_path))) == (["7", "True"], "")


@pytest.mark.parametrize(
    "cost",
    [
        lambda: kf.LeastSquares("+".join(f"exp(-a*x*{1 + k / 50})" for k in range(50)), X, 50 * np.exp(-X), 1.0),
        lambda: kf.Unbinned("+".join(f"a*normal({0.9 + k / 50}, s)" for k in range(5)), X, range=(0.8, 1.1)),
        lambda: kf.Unbinned("+".join(f"exp(-a*x^{1 + k / 4})" for k in range(6)), X**9, range=(0.3, 3)),
    ],
)
def test_code_that_is_not_optimised_gives_the_same_fit(cost, monkeypatch):
    expected = kf.fit(cost())
    levels = []

    def spy(text, *args, level=2):
        levels.append(level)
        return machine_code(text, *args, level=level)

    machine_code = kernel.MachineCode
    monkeypatch.setattr(kernel, "MachineCode", spy)
    monkeypatch.setattr(kernel, "_LONG_TEXT", 0)
    monkeypatch.setattr(kernel, "_PASSES", 0)
    monkeypatch.setattr(assembly, "_LINES_IN_A_BLOCK", 7)
    monkeypatch.setattr(compiled, "kernel_of", compiled.kernel_of.__wrapped__)
    monkeypatch.setattr(compiled, "compile_kernel", lambda outputs, per_point=False: kernel.Kernel(outputs, per_point))
    found = kf.fit(cost())
    assert set(levels) == {0}
    assert found.values == pytest.approx(expected.values, rel=1e-8)
    assert found.errors == pytest.approx(expected.errors, rel=1e-8)


@pytest.mark.parametrize("term", ["sin(a*x + {k})", "abs(x - a*{k})"])
def test_reading_a_long_sum_takes_steps_in_proportion_to_its_length(term):
    def calls(count):
        formula = "+".join(term.format(k=k + count) for k in range(count))
        profile = cProfile.Profile()
        profile.runcall(kf.LeastSquares, formula, X, X, 1.0)
        return sum(entry.callcount for entry in profile.getstats())

    assert calls(400) < 5 * calls(100)


@pytest.mark.parametrize(("opening", "closing"), [("(a + x*", ")"), ("tanh(a + x*", ")"), ("a/(1 + x*", ")")])
def test_a_formula_may_be_nested_as_deep_as_is_stated(opening, closing):
    def curve(levels):
        return kf.simulate(opening * levels + "a" + closing * levels, X / 2, {"a": 0.5}, 0)

    assert curve(100) == pytest.approx(curve(60), rel=1e-12)
    with pytest.raises(kf.InputError, match="nested more than 100 deep"):
        curve(101)


def test_the_search_among_many_waves_does_not_try_all_their_pairs():
    formula = "+".join(f"sin(a*x + {k / 200})" for k in range(200))
    x = np.linspace(0, 1, 60)
    cost = kf.LeastSquares(formula, x, kf.simulate(formula, x, {"a": 2}, 0), 0.1)
    tracemalloc.start()
    result = kf.fit(cost)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert result.values["a"] == pytest.approx(2)
    assert peak < 100e6
