"""Every operation's meanings, held together: its value, its code, its derivative and its text."""

import numpy as np
import pytest

import keenfit as kf
from keenfit.engine.derivatives.differences import Opaque, opaque
from keenfit.engine.derivatives.forward import Derivatives
from keenfit.engine.ir import graph
from keenfit.engine.ir.graph import DATA, column, const, frozen, make, parameter, substitute, symbol, table, total, walk
from keenfit.engine.ir.operation import OPERATIONS, Op, define
from keenfit.engine.ir.printing import formula_of
from keenfit.engine.math import special
from keenfit.engine.math.functions import exp
from keenfit.engine.runtime.kernel import Inputs, Run, compile_kernel
from keenfit.engine.targets import twin
from keenfit.models.formula import parse
from keenfit.models.model import model_of

POINTS, THETA = np.linspace(0.11, 0.93, 21), np.array([0.7, 1.3])
X, A, B = column("x"), parameter(0), parameter(1)
U, V, W = A * X, B * (1 - X), A * B  # U lies between 0 and 1, and crosses V
RULE = table([0.2, 1.1, 0.5], "rule")
NAMED = {X: symbol("x"), A: symbol("a"), B: symbol("b")}

# Any other operation is tried on as many of U, V and W as it takes, so a new function needs no entry here.
EXAMPLES = {
    Op.CONST: const(-2.5) * U,
    Op.PARAMETER: A,
    Op.SCALAR: graph.scalar("s") * U,
    Op.COLUMN: X,
    Op.TABLE: total(RULE * U, "rule"),
    Op.FIRST: graph.once(U),
    Op.WHERE: graph.where(U < V, U, V),
    Op.LOOKUP: graph.lookup(U, [0.2, 0.4], [1, -2, 3]) * V,
    Op.EXP_LIKE: graph.exp_like(3 * exp(U), U),
    Op.SUM: total(U * V),
    Op.SUM_LOG: graph.total_log(U + V),
    Op.LARGEST: graph.largest(RULE * (U - V), "rule"),
    Op.STORE: graph.pick(graph.store(RULE * A * B, "rule"), U < V),
    Op.PICK: graph.pick(graph.store(exp(RULE * A), "rule"), U < V) * V,
    Op.ARCCOSH: make(Op.ARCCOSH, (1 + U,)),
    Op.GAMMAINCINV: make(Op.GAMMAINCINV, (V, U)),
    Op.VOIGT_PART: special.voigt_profile(U, V, W),
    Op.LOG1P_RATIO: special.log1p_ratio(U - 0.3),
    Op.CHEBYSHEV_SERIES: special.chebyshev_series([0.3, -1, 0.5, 2], U),
    Op.OPAQUE: opaque(0, [X], [A, B]),
}
REPLACED = {Op.SYMBOL, Op.CALL, Op.SHAPE, Op.DENSITY}  # before a graph is run
HELD_STILL = {Op.FROZEN, Op.HELD, Op.LARGEST}
# No formula has these: they are made from a model, and never saved.
UNWRITTEN = {Op.SCALAR, Op.TABLE, Op.FIRST, Op.EXP_LIKE, Op.SUM, Op.SUM_LOG, Op.OPAQUE, *HELD_STILL}
UNWRITTEN |= {Op.STORE, Op.PICK, Op.VOIGT_PART, Op.LOG1P_RATIO, Op.CHEBYSHEV_SERIES}
RUN = [op for op in Op if op not in REPLACED]


def example(op):
    if op in EXAMPLES:
        return EXAMPLES[op]
    operation = OPERATIONS[op]
    return make(op, (U, V, W)[: operation.arity])


def functions():
    return [Opaque(lambda x, a, b: np.sin(a * x) * b**2)]


def by_twin(node, theta=THETA):
    return twin.evaluate([node], theta, {"x": POINTS, "s": 0.4, "a": theta[0], "b": theta[1]}, functions())[0]


def by_kernel(node):
    kernel = compile_kernel((node,), per_point=DATA in node.axes)
    run = Run(kernel, Inputs({"x": POINTS}, {"s": 0.4}), 2, functions())
    return run(THETA[None], np.zeros(1, np.int64))[0][0, 0]


def test_every_operation_is_defined_once():
    assert set(OPERATIONS) == set(Op)
    with pytest.raises(ValueError, match="twice"):
        define(Op.ADD, arity=2)


@pytest.mark.parametrize("op", RUN)
def test_nodes_have_the_arity_and_payload_of_their_definition(op):
    nodes = walk([example(op)])
    assert op in {node.op for node in nodes}
    for node in nodes:
        assert OPERATIONS[node.op].arity in (len(node.args), None)
        assert isinstance(node.payload, OPERATIONS[node.op].payload)


@pytest.mark.parametrize("op", RUN)
def test_the_kernel_is_the_twin(op):
    # On vectors, and on single numbers outside the loop.
    for node in (example(op), *([] if op in UNWRITTEN else [substitute(example(op), {X: B - A})])):
        assert np.isfinite(by_twin(node)).all()
        assert by_kernel(node) == pytest.approx(by_twin(node), rel=1e-13)


@pytest.mark.parametrize("op", [op for op in RUN if op not in HELD_STILL])
@pytest.mark.parametrize("k", [0, 1])
def test_the_derivative_is_a_difference(op, k):
    node, step = example(op), 1e-6 * np.eye(2)[k]
    difference = (by_twin(node, THETA + step) - by_twin(node, THETA - step)) / 2e-6
    assert by_twin(Derivatives().of(node, k)) + 0 * difference == pytest.approx(difference, rel=1e-6, abs=1e-8)


@pytest.mark.parametrize("op", sorted(HELD_STILL))
def test_what_is_held_still_has_no_derivative(op):
    assert Derivatives().gradient(example(op), 2) == [graph.ZERO] * 2 and frozen(X) is X


@pytest.mark.parametrize("op", [op for op in RUN if op not in UNWRITTEN])
def test_the_text_parses_back(op):
    # Inside other operations too, where it may need brackets.
    for node in (example(op), 2 / example(op) ** 2, V - example(op), -(example(op) ** A)):
        text = formula_of(substitute(node, NAMED))
        np.testing.assert_array_equal(by_twin(parse(text)[0]), by_twin(node))


@pytest.mark.parametrize("op", RUN)
def test_an_operation_that_jumps_says_so(op):
    if op in EXAMPLES or op is Op.EQ:  # no grid hits its one point
        return
    values = twin.evaluate([substitute(example(op), {X: 1.4 * X})], THETA, {"x": np.linspace(0.2, 0.7, 4001)})[0]
    wide = twin.evaluate([substitute(example(op), {U: 9 * X})], THETA, {"x": np.linspace(0.2, 0.7, 4001)})[0]
    changes = [abs(np.diff(one[np.isfinite(one)])) for one in (values, wide)]
    # A jump stands alone, whereas a pole has steep neighbours.
    jumps = any((c[1:-1] > 100 * np.maximum(c[:-2], c[2:]) + 1e-9).any() for c in changes)
    assert jumps == OPERATIONS[op].is_step


def test_the_text_of_what_is_replaced_parses_back():
    text = "density(exp(-x/t)) + convolve(decay(t), normal(0, s), of=y) + histogram([1, 2], [0, 1, 3])"
    root = parse(text)[0]
    assert parse(formula_of(root))[0] is root
    source = model_of(lambda x, a: a * np.arcsin(x), None).source
    assert parse(formula_of(source))[0] is source.args[0]
    assert {node.op for node in walk([root, source])} >= REPLACED
    with pytest.raises(TypeError, match="until it is lowered"):
        twin.evaluate([kf.normal("m", "s").node])
