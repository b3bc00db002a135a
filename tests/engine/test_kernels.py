"""Compiled kernels against the NumPy twin, and their derivatives and inline functions against mpmath."""

import math

import llvmlite.binding as llvm
import mpmath as mp
import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

import keenfit as kf
from keenfit.engine.derivatives.forward import Derivatives
from keenfit.engine.ir.graph import ONE, ZERO, column, parameter, substitute, symbol, total, total_log
from keenfit.engine.ir.operation import OPERATIONS
from keenfit.engine.math.functions import call
from keenfit.engine.runtime.jit import register_width
from keenfit.engine.runtime.kernel import BLOCK, Inputs, Run, compile_kernel
from keenfit.engine.targets import twin
from keenfit.engine.targets.codegen import Generator
from keenfit.engine.targets.strips import STRIP
from keenfit.models.formula import parse
from keenfit.solve.objective import ONLY_ROW
from keenfit.solve.objectives.compiled import CompiledObjective, Form
from keenfit.solve.space import ParameterSpace

X, A, B = column("x"), parameter(0), parameter(1)
INLINE = [op for op, operation in OPERATIONS.items() if getattr(operation.code, "can_inline", False)]
EDGES = np.array(
    [0.0, -0.0, 5e-324, 1e-310, 2.3e-308, 1e-200, 0.5, 1, 2, 708, 709.7, 710, 745, 746, 1e22, 1.7e308, np.inf]
)
EDGES = np.concatenate([EDGES, -EDGES, [np.nan]])
UNARY = [
    "exp",
    "log",
    "sqrt",
    "sin",
    "cos",
    "tan",
    "tanh",
    "sinh",
    "cosh",
    "arctan",
    "abs",
    "erf",
    "erfc",
    "gammaln",
    "log1p",
    "expm1",
    "sign",
    "floor",
    "square",
]
BINARY = ["({} + {})", "({} - {})", "({} * {})", "({} / {})", "minimum({}, {})", "maximum({}, {})", "({} ^ {})"]
FORMULAS = st.recursive(
    st.sampled_from(["x", "x", "a", "b", "2", "0.3"]),
    lambda inner: (
        st.builds("{}({})".format, st.sampled_from(UNARY), inner)
        | st.builds(str.format, st.sampled_from(BINARY), inner, inner)
        | st.builds("where({} < {}, {}, 1)".format, inner, inner, inner)
    ),
    max_leaves=8,
)


def graph(formula):
    return substitute(parse(formula)[0], {symbol("x"): X, symbol("a"): A, symbol("b"): B})


def run(nodes, x, theta=(0.7, 1.3), per_point=True):
    kernel = Run(compile_kernel(tuple(nodes), per_point), Inputs({"x": np.array(x, dtype=np.float64)}), 2)
    return kernel(np.array([theta], dtype=np.float64), ONLY_ROW)[0][0]


def by_twin(node, x, theta=(0.7, 1.3)):
    return np.broadcast_to(twin.evaluate([node], np.array(theta), {"x": x})[0], x.shape)


@settings(max_examples=120)
@given(FORMULAS, st.integers(1, 40) | st.integers(STRIP - 8, 2 * STRIP + 8))
@example("clip(polyval([a, b, 3], x), -1, 2)", 9)
def test_a_kernel_is_its_twin(formula, length):
    x, node = np.random.default_rng(length).uniform(-3, 3, length), graph(formula)
    expected = by_twin(node, x)
    # Where the formula itself turns a last bit into a large change, no two correct evaluations agree.
    with np.errstate(all="ignore"):
        doubt = np.fmax(*(abs(by_twin(node, x * f, (0.7 * f, 1.3 / f)) - expected) for f in (1 + 1e-13, 1 - 1e-13)))
    close = np.isclose(run([node], x)[0], expected, 1e-12, 1e-14 + np.nan_to_num(doubt, posinf=0), equal_nan=True)
    assert close.all()


@pytest.mark.parametrize(
    "formula", [*(f"{name}(x)" for name in UNARY), "1/x", "x^a", "a^x", "minimum(x, a)", "maximum(a, x)"]
)
def test_edge_values(formula):
    node = graph(formula)
    np.testing.assert_allclose(run([node], EDGES)[0], by_twin(node, EDGES), rtol=3e-13, atol=1e-308)


@pytest.mark.parametrize(
    "length", [*range(1, 35), *range(STRIP - 9, STRIP + 10), 2 * STRIP, BLOCK - 1, BLOCK, BLOCK + 1, 3 * BLOCK + 5]
)
def test_sums_at_every_length(length):
    x = np.random.default_rng(length).uniform(0.1, 3, length)
    found = run([total(call("log", X) / (A - 1)), total_log(B * X), total(1 / X)], x, per_point=False)
    assert found == pytest.approx([np.log(x).sum() / -0.3, np.log(1.3 * x).sum(), (1 / x).sum()], rel=1e-11)


@pytest.mark.parametrize("count", [10, 11, 25, 50])
def test_more_sums_than_registers(count):
    x = np.random.default_rng(count).uniform(0.5, 1.5, 3 * STRIP + 3)
    found = run([total(call("exp", -A * X) * X**k) for k in range(count)], x, per_point=False)
    assert found == pytest.approx([(np.exp(-0.7 * x) * x**k).sum() for k in range(count)], rel=1e-12)


@pytest.mark.parametrize("name", sorted(INLINE))
def test_inline_functions_are_within_two_ulp(name):
    rng = np.random.default_rng(0)
    x = np.concatenate([rng.uniform(-2, 2, 400), rng.uniform(-700, 700, 300), 10 ** rng.uniform(-300, 2.8, 300)])
    x = abs(x) if name.startswith("log") else x
    with mp.workdps(60):
        exact = [getattr(mp, name.replace("arc", "a"))(mp.mpf(value)) for value in x]
        errors = [
            abs(mp.mpf(got) - want) / math.ulp(float(want))
            for got, want in zip(run([call(name, X)], x)[0], exact, strict=True)
        ]
    assert max(errors) <= 2


SMOOTH = {
    "exp": mp.exp,
    "sin": mp.sin,
    "cos": mp.cos,
    "tanh": mp.tanh,
    "arctan": mp.atan,
    "erf": mp.erf,
    "erfc": mp.erfc,
}
POSITIVE = {
    "log": mp.log,
    "sqrt": mp.sqrt,
    "gammaln": mp.loggamma,
    "cbrt": mp.cbrt,
    "arcsinh": mp.asinh,
    "psi": mp.digamma,
}
SMOOTH_FORMULAS = st.recursive(
    st.sampled_from(["x", "a", "b", "(a*x)", "(x - b)"]),
    lambda inner: (
        st.builds("{}(sin({}))".format, st.sampled_from(sorted(SMOOTH)), inner)
        | st.builds("{}(0.5 + ({})**2)".format, st.sampled_from(sorted(POSITIVE)), inner)
        | st.builds(
            str.format, st.sampled_from([*BINARY[:3], "({} / (2 + sin({})))", "((1 + ({})**2)**cos({}))"]), inner, inner
        )
    ),
    max_leaves=5,
)


@settings(max_examples=40)
@given(SMOOTH_FORMULAS, st.integers(1, 9))
def test_gradient_and_hessian_against_mpmath(formula, length):
    x, node = np.linspace(-1.1, 1.7, length), graph(f"{formula} + x")
    objective = CompiledObjective(
        Form(node, total(node), ONE, ZERO), Inputs({"x": x}), ParameterSpace(np.full(2, -np.inf), np.full(2, np.inf))
    )
    whole = objective.quadratics(np.array([[0.7, 1.3]]), ONLY_ROW)
    [value], [gradient], [hessian] = whole.value, whole.gradient, whole.hessian

    def exact(a, b):
        return sum(eval(f"{formula} + x", SMOOTH | POSITIVE, {"x": mp.mpf(point), "a": a, "b": b}) for point in x)

    with mp.workdps(30):
        expected = [
            float(mp.diff(exact, (0.7, 1.3), order)) for order in [(0, 0), (1, 0), (0, 1), (2, 0), (1, 1), (0, 2)]
        ]
    assert [value, *gradient, *hessian[np.triu_indices(2)]] == pytest.approx(expected, rel=1e-9, abs=1e-10)


def test_the_unused_branch_leaks_nothing_into_a_derivative():
    node = graph("where(x > a, sqrt(x - a), 0)")
    assert run([Derivatives().of(node, 0)], [0.2, 1.7])[0] == pytest.approx([0, -0.5])


def test_a_power_has_its_derivatives_at_zero():
    x = np.linspace(0, 2, 20)
    result = kf.fit(kf.LeastSquares("a*x^b", x, 3 * x**0.5, 0.1))
    jacobian = np.array([x**0.5, 3 * x**0.5 * np.log(np.maximum(x, 1e-300))]) / 0.1
    assert result.covariance == pytest.approx(np.linalg.inv(jacobian @ jacobian.T))


@pytest.mark.parametrize(("triple", "width"), [("aarch64-unknown-linux-gnu", 4), ("x86_64-unknown-linux-gnu", 16)])
def test_the_code_compiles_for_other_processors(triple, width):
    register_width()
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    node = graph("a*exp(-x/b) + log(x) + sin(a*x) + where(x < a, erf(x), gammaln(x))")
    text = Generator([total_log(node), total(Derivatives().of(node, 0))], width, False).text()
    machine = llvm.Target.from_triple(triple).create_target_machine()
    assert machine.emit_object(llvm.parse_assembly(text)).startswith(b"\x7fELF")
