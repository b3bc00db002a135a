"""Where the schedule puts each node, with no target."""

from keenfit.engine.ir.graph import DATA, column, parameter, table, total
from keenfit.engine.ir.schedule import Loop, schedule_of
from keenfit.engine.math.functions import exp, sqrt

X, A, B, T = column("x"), parameter(0), parameter(1), table([1, 2, 3], "rule")


def loops(body):
    return [step for step in body if isinstance(step, Loop)]


def test_what_is_the_same_at_every_point_stays_outside_the_loop():
    whole = total(exp(A) * X)
    schedule = schedule_of([whole / B])
    assert schedule.body == (exp(A), Loop(DATA, (X,), (exp(A) * X,), (whole,), ()), whole / B)
    assert (schedule.leaves, schedule.totals) == ((A, X, B), (whole / B,))


def test_one_pass_over_the_data_serves_all_sums_after_the_integrals_that_they_need():
    first = total(A * T, "rule")
    second = total(exp(T / first), "rule")
    sums = total(A * X), total(X / second)
    found = loops(schedule_of(sums).body)
    assert [(loop.axis, loop.reductions) for loop in found] == [("rule", (first,)), ("rule", (second,)), (DATA, sums)]


def test_an_integral_for_each_point_is_a_loop_inside_the_loop():
    inner = total(exp(A * X) * T, "rule")
    schedule = schedule_of([inner], per_point=True)
    nested = Loop("rule", (T,), (exp(A * X) * T,), (inner,), ())
    assert schedule.body == (Loop(DATA, (X,), (A * X, exp(A * X), nested), (), (inner,)),)
    assert schedule.totals == ()


def test_only_the_arithmetic_before_an_edge_must_round_exactly():
    assert schedule_of([total(sqrt(A * X - exp(B * X)) * B + A)]).exact == {A * X, A * X - exp(B * X)}
