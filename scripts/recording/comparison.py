"""These functions say how the outcome of a job differs from its record."""

import difflib

import numpy as np

from recording.job import Outcome
from recording.questions import Answer

SLOWDOWN = 3
# A job that runs alone also pays for imports and compilations that it shared when the record was written.
SLACK_SECONDS = 0.5


def differences(before: Outcome, now: Outcome, tolerance: float | None) -> list[str]:
    """Return a line for each answer that has changed. With a tolerance of None, every bit counts."""
    old = before["answers"]
    new = now["answers"]
    lines = []
    gone = [key for key in old if key not in new]
    if gone:
        lines.append(f"no longer has {', '.join(gone)}")
    for key, answer in new.items():
        if key not in old:
            lines.append(f"now has {key}: {answer['value']!s:.200}")
            continue
        change = _change(old[key], answer, tolerance)
        if change:
            lines.append(f"{key}: {change}")
    return lines


def slowdown(before: Outcome, now: Outcome) -> list[str]:
    """Return a line with both process times if the job has become much slower."""
    if now["seconds"] > max(SLOWDOWN * before["seconds"], before["seconds"] + SLACK_SECONDS):
        return [f"took {now['seconds']:.2f} s, and {before['seconds']:.2f} s in the record"]
    return []


def _change(old: Answer, new: Answer, tolerance: float | None) -> str:
    if tolerance is not None and not old["is_judged"]:
        return ""
    if old["unit"] is not None and new["unit"] is not None:
        return _change_of_numbers(old, new, tolerance or 0)
    if old["value"] == new["value"]:
        return ""
    if isinstance(old["value"], str) and isinstance(new["value"], str):
        lines = difflib.ndiff(old["value"].splitlines(), new["value"].splitlines())
        return " | ".join(line for line in lines if line.startswith(("-", "+"))) or "its line ends differ"
    return f"{old['value']} -> {new['value']}"


def _change_of_numbers(old: Answer, new: Answer, tolerance: float) -> str:
    before = np.array(old["value"])
    now = np.array(new["value"])
    if before.size != now.size:
        return f"{before.size} numbers -> {now.size}"
    is_same = (before == now) | (np.isnan(before) & np.isnan(now))
    with np.errstate(all="ignore"):
        shifts = np.abs(now - before) / old["unit"]
    shifts[np.isnan(shifts)] = np.inf
    has_moved = ~is_same & ((shifts > tolerance) | (tolerance == 0))
    if not has_moved.any():
        return ""
    worst = np.argmax(np.where(has_moved, shifts, -1))
    line = f"{before[worst]:.10g} -> {now[worst]:.10g} ({shifts[worst]:.2g} units)"
    if before.size > 1:
        line += f" at index {worst}; {has_moved.sum()} of {before.size} moved"
    return line
