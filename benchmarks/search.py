"""This measures how often a fit finds the minimum that a descent from the truth finds: python benchmarks/search.py.

A problem is a family and a seed, which draw the true values and the data. It counts if the descent from the truth is
valid. It is fitted in each of the chosen forms, which are ways to state it that should not matter.

A fit has reached the minimum if it is valid and within 1 in χ² of that descent, or lower. A miss is silent (!) if the
fit is valid and does not warn. On imperfect data a warning of a poor fit does not count, since the truth earns it too.
The answer to a problem changes if forms with the same minima end more than 0.1 apart in χ², or only some are valid.

A time includes whatever the fit compiles. The forms "origin" and "number" have a new model in each problem, so their
times can be compared between runs, but not with those of other forms.

To debug a fit, put benchmarks/ on the path:

    from search import problem
    cost, keywords, reference = problem("orbit", 3, "split", rough=False)
"""

import argparse
import math
import time
import warnings
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from itertools import islice
from typing import NamedTuple

import numpy as np
from search_problems.families import FAMILIES, LISTS
from search_problems.forms import COMPARABLE, FORMS, Draw, problem, state

import keenfit as kf

__all__ = ["problem"]

# Both are differences in χ².
REACHED_WITHIN = 1.0
SAME_ANSWER_WITHIN = 0.1


class Outcome(NamedTuple):
    """This is how one fit ended. Its ``gap`` is its χ² above the reference, and is infinite if it is invalid."""

    family: str
    seed: int
    form: str
    gap: float
    warned: bool
    seconds: float
    remark: str

    @property
    def reached(self):
        return self.gap < REACHED_WITHIN

    @property
    def silent(self):
        return not self.reached and math.isfinite(self.gap) and not self.warned

    def __str__(self):
        ending = f"{self.gap:+.4g} in χ²" if math.isfinite(self.gap) else "invalid"
        return f"{self.family}:{self.seed}:{self.form}{' !' * self.silent}  {ending}  {self.remark}".rstrip()


def fit(statement):
    """Return the result of a statement's fit."""
    if statement.batch:
        return kf.fit_many(statement.cost, **statement.keywords)[0]
    return kf.fit(statement.cost, **statement.keywords, check=False)


def attempt(draw, form, statement):
    """Fit one statement of a problem, and return its outcome."""
    outcome = partial(Outcome, draw.family.name, draw.seed, form)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        began = time.perf_counter()
        try:
            found = fit(statement)
        except Exception as error:  # One crash is one miss, and must not cost the rest of a long run.
            return outcome(math.inf, True, time.perf_counter() - began, f"raised {error!r}")
        seconds = time.perf_counter() - began
        codes = list(dict.fromkeys(finding.code for finding in found.findings))
    # A batch may warn of other rows, so the fit's own findings must bear a warning out.
    telling = {"better-minimum"} if draw.family.imperfect else {"better-minimum", "poor-fit"}
    warned = bool(caught) and not telling.isdisjoint(codes)
    gap = (found.fmin - statement.reference) / statement.chi2_unit if found.valid else math.inf
    return outcome(gap, warned, seconds, " ".join(codes))


def trial(family, seed, *, forms, rough, largest):
    """Return the outcomes of one problem in those of the forms that it has. There are none if it does not count."""
    draw = Draw(FAMILIES[family], seed, rough)
    if draw.size > largest:
        return []
    outcomes = []
    for form in forms:
        statement = state(draw, form)
        if statement is not None:
            outcomes.append(attempt(draw, form, statement))
    return outcomes


def switch_off(names):
    """Take the proposers of these names out of the search, in this process."""
    if not names:
        return
    from keenfit.search import policy

    policy.PROPOSERS = tuple(one for one in policy.PROPOSERS if one.name not in names)


def proposer_names():
    from keenfit.search import policy

    return [one.name for one in policy.PROPOSERS]


def comparable_groups(outcomes):
    """Return the groups of one problem's outcomes that should agree."""
    groups = ([one for one in outcomes if one.form in forms] for forms in COMPARABLE)
    return [group for group in groups if len(group) > 1]


def disagree(group):
    gaps = [one.gap for one in group]
    return max(gaps) > min(gaps) + SAME_ANSWER_WITHIN


def flattened(trials):
    return [outcome for outcomes in trials for outcome in outcomes]


def print_family(name, trials):
    outcomes = flattened(trials)
    if not outcomes:
        print(f"{name:28}   none counts", flush=True)
        return
    reached = sum(one.reached for one in outcomes)
    median = np.median([one.seconds for one in outcomes])
    missed = " ".join(f"{one.seed}:{one.form}{'!' * one.silent}" for one in outcomes if not one.reached)
    print(f"{name:28}{reached:4} of {len(outcomes):<4}{median * 1e3:8.1f} ms  {missed}", flush=True)


def print_shares(label, outcomes):
    reached = np.mean([one.reached for one in outcomes])
    silent = np.mean([one.silent for one in outcomes])
    seconds = [one.seconds for one in outcomes]
    print(
        f"  {label:11}{len(outcomes):6,} fits, {reached:7.2%} reached, {silent:6.2%} silent (!),"
        f" median {np.median(seconds) * 1e3:.1f} ms, longest {max(seconds):.1f} s"
    )


def print_changes(trials):
    """Print the share of problems whose answer depends on the form, and the gap of each form in those."""
    compared = [groups for groups in map(comparable_groups, trials) if groups]
    if not compared:
        return
    changed = [groups for groups in compared if any(map(disagree, groups))]
    print(f"  The answer changes in {len(changed):,} of {len(compared):,} problems, {len(changed) / len(compared):.2%}")
    for group in filter(disagree, flattened(changed)):
        gaps = ", ".join(f"{one.form} {one.gap:+z.2f}" for one in group)
        print(f"    {group[0].family}:{group[0].seed}  {gaps}")


def print_totals(title, trials, forms):
    """Print the shares of each form, the problems whose answer changes, and the misses."""
    outcomes = flattened(trials)
    families = {one.family for one in outcomes}
    print(f"{title}: {len(families)} families, {sum(map(bool, trials)):,} of {len(trials):,} problems count")
    for form in forms:
        own = [one for one in outcomes if one.form == form]
        if own:
            print_shares(form, own)
    if outcomes and len(forms) > 1:
        print_shares("all", outcomes)
    print_changes(trials)
    missed = [one for one in outcomes if not one.reached]
    if missed:
        print("  Missed, as --only takes them:")
    for one in missed:
        print(f"    {one}")
    print(flush=True)


def measure(options):
    """Run the trials of all the chosen families, and print each list's results as they come."""
    seeds = range(options.seed, options.seed + options.trials)
    job = partial(trial, forms=options.forms, rough=options.rough, largest=options.largest)
    chosen = {}
    for title, families in LISTS.items():
        names = [family.name for family in families if options.k in family.name]
        if names and title.lower().startswith(options.list):
            chosen[title] = names
    if not chosen:
        raise SystemExit("No family is left by -k and --list.")
    families = [name for name in flattened(chosen.values()) for _ in seeds]
    all_seeds = [seed for _ in flattened(chosen.values()) for seed in seeds]
    pool = ProcessPoolExecutor(options.processes, initializer=switch_off, initargs=(options.without,))
    try:
        # Each problem is a job of its own, so that no worker is left alone with a slow family.
        results = pool.map(job, families, all_seeds)
        for title, names in chosen.items():
            trials = []
            for name in names:
                own = list(islice(results, len(seeds)))
                trials += own
                if not options.summary:
                    print_family(name, own)
            print_totals(title, trials, options.forms)
    finally:
        pool.shutdown(cancel_futures=True)


def rerun(family, seed, form, options):
    """Fit one problem in one form, and print the truth and the whole result. An exception keeps its traceback."""
    switch_off(options.without)
    draw = Draw(FAMILIES[family], seed, options.rough)
    statement = state(draw, form)
    if statement is None:
        raise SystemExit(f"{family}:{seed} has no form {form}, or the descent from its truth is invalid.")
    print(f"Size: {draw.size:,}\nTruth: {draw.truth}\nKeywords: {statement.keywords}")
    if form == "units":
        print(draw.units)
    print(fit(statement))
    print(attempt(draw, form, statement))


def list_of_forms(text):
    forms = list(FORMS) if text == "all" else list(dict.fromkeys(text.split(",")))
    for form in forms:
        if form not in FORMS:
            raise argparse.ArgumentTypeError(f"{form!r} is no form. Choose from {', '.join(FORMS)}.")
    return forms


def one_fit(text):
    """Return the family, the seed and the form that a text such as "orbit:3:split" names."""
    parts = text.split(":")
    if len(parts) != 3 or parts[0] not in FAMILIES or not parts[1].isdigit() or parts[2] not in FORMS:
        raise argparse.ArgumentTypeError(f"{text!r} must name a family, a seed and a form, as orbit:3:split does.")
    return parts[0], int(parts[1]), parts[2]


def parse_options():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    add = parser.add_argument
    add("--trials", type=int, default=30, help="for each family")
    add("--seed", type=int, default=0, help="of the first trial")
    add("--rough", action="store_true", help="from a rough start, not from none")
    add("--forms", type=list_of_forms, help=f"all, or some of {','.join(FORMS)}; by default units, or plain if --rough")
    add("--largest", type=int, default=math.inf, metavar="N", help="skip problems with more points or events")
    add("--without", type=lambda text: text.split(","), default=[], metavar="NAME[,NAME]", help="switch proposers off")
    add("--summary", action="store_true", help="print only the totals and the misses")
    add("--processes", type=int, default=1, help="more are quicker, but spoil the times")
    add("--only", type=one_fit, metavar="FAMILY:SEED:FORM", help="run one fit, and print its result")
    add("--list", choices=["tuned", "written", "not"], default="", help="only the list whose title begins with this")
    add("-k", default="", help="only the families with this in their name")
    options = parser.parse_args()
    if options.forms is None:
        options.forms = ["plain" if options.rough else "units"]
    for name in options.without:
        # A misspelt name would switch nothing off, and make that proposer look useless.
        if name not in proposer_names():
            parser.error(f"{name!r} is no proposer. Choose from {', '.join(proposer_names())}.")
    return options


def main():
    options = parse_options()
    if options.only:
        rerun(*options.only, options)
    else:
        measure(options)


if __name__ == "__main__":
    main()
