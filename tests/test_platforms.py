"""What differs between systems and installs, as far as any one of them can show it."""

import ast
import compileall
import contextlib
import importlib
import io
import os
import runpy
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from hatchling.builders.wheel import WheelBuilder

import keenfit as kf
from keenfit.engine.runtime import threads
from keenfit.engine.targets import translator

ROOT = Path(__file__).parent.parent


@pytest.mark.filterwarnings("ignore::keenfit.FitWarning")
@pytest.mark.parametrize("encoding", ["cp1252", "cp932", "ascii"])
def test_everything_prints_into_a_pipe_of_any_code_page(encoding, monkeypatch):
    x = np.linspace(0, 9, 30)
    cost = kf.LeastSquares("c + n*normal(5, σ)", x, np.sin(3 * x), 0.1)
    result = kf.fit(cost, fixed={"σ": 1})
    with pytest.raises(kf.InputError) as refusal:
        result.derive("χ")
    monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(io.BytesIO(), encoding))
    things = [
        cost,
        result,
        result.findings,
        *result.findings,
        result.findings[0].message,
        f"{result.findings[0].message}",
    ]
    print(*things, result.upper_limit("n"), result.cls("n"), result.derive("c"), refusal.value, flush=True)
    printed = sys.stdout.buffer.getvalue().decode(encoding)
    assert "chi2 = " in printed and "95% CL" in printed and "χ²" in result.findings[0].message


@pytest.mark.parametrize(
    "contents",
    [b"x,y\n" + b"1,2\n" * 50_000 + b"a,b\n\nx,y\n1,2\n", b"\x93NUMPY\x01", b"PAR1\x15", b"PK\x03\x04", b"\x1f\x8b"],
    ids=len,
)
def test_a_refused_file_is_let_go_while_its_error_lives(contents, tmp_path):
    (path := tmp_path / "refused.dat").write_bytes(contents)
    with pytest.raises(kf.InputError) as refusal:
        kf.read(path)
    if sys.platform == "linux":
        held = [os.path.realpath(one) for one in Path("/proc/self/fd").iterdir()]
        assert str(path) not in held and str(path) not in Path("/proc/self/maps").read_text()
    path.unlink()
    assert "refused.dat" in str(refusal.value)


@pytest.mark.parametrize(
    ("files", "cores"),
    [
        ({}, np.inf),
        ({"cpu.max": "max 100000"}, np.inf),
        ({"cpu.max": "150000 100000"}, 1.5),
        ({"jobs/cpu.max": "50000 100000", "jobs/7/cpu.max": "300000 100000"}, 0.5),
        ({"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, np.inf),
        ({"cpu/jobs/7/cpu.cfs_quota_us": "200000", "cpu/jobs/7/cpu.cfs_period_us": "100000"}, 2),
    ],
)
def test_a_quota_of_processor_time_limits_the_threads(files, cores, tmp_path, monkeypatch):
    for name, text in {**files, "own": "4:cpu,cpuacct:/jobs/7\n0::/jobs/7\n"}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert threads.cpu_quota(str(tmp_path), str(tmp_path / "own")) == cores
    monkeypatch.delenv("KEENFIT_THREADS", raising=False)
    monkeypatch.setattr(threads, "cpu_quota", lambda: cores)
    assert 1 <= threads.thread_count() <= np.ceil(cores)


def test_the_wheel_has_the_source_of_every_function_that_is_compiled_natively(monkeypatch):
    packed, read = {}, set()
    exec(runpy.run_path(str(ROOT / "scripts/build_hook.py"))["packed_sources"](ROOT / "src"), packed)
    monkeypatch.setattr(translator, "source_lines", lambda name: read.add(name) or packed["LINES"][name])
    for name, lines in packed["LINES"].items():
        for call in ast.walk(ast.parse("".join(lines))):
            if isinstance(call, ast.Call) and ast.unparse(call.func) == "native":
                with contextlib.suppress(NameError):  # the function is held by a local variable
                    translator.translated(eval(ast.unparse(call.args[0]), vars(importlib.import_module(name))))
    assert len(read) > 5


@pytest.mark.processes
def test_an_install_without_sources_fits(tmp_path):
    (wheel,) = WheelBuilder(str(ROOT)).build(directory=str(tmp_path), versions=["standard"])
    shutil.unpack_archive(wheel, tmp_path, "zip")
    compileall.compile_dir(tmp_path, quiet=2, legacy=True, optimize=2)
    for source in tmp_path.rglob("*.py"):
        source.unlink()
    program = (
        "import keenfit as kf; events = kf.sample('normal(3, 1)', 4000, {}, range=(-9, 9), rng=1);"
        "result = kf.fit(kf.Unbinned('normal(m, s)', events, range=(-9, 9)));"
        "print(kf.__file__[-3:], result.values['m'] - events.mean())"
    )
    ending, miss = subprocess.check_output([sys.executable, "-c", program], cwd=tmp_path, text=True).split()
    assert ending == "pyc" and abs(float(miss)) < 1e-4
