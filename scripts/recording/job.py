"""A job is one fit and some questions about its result. Running it gives what the record keeps."""

import time
import warnings
import zlib
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, TypedDict

import numpy as np

import keenfit as kf
from recording.questions import Answers, Question, describe, exactly, unjudged


@dataclass(frozen=True)
class Job:
    """A job makes its cost from seeded data, gives it to ``fitter`` with ``options``, and asks about the result."""

    name: str
    make_cost: Callable[[np.random.Generator], Any]
    options: dict[str, Any] = field(default_factory=dict)
    ask: tuple[Question, ...] = ()
    fitter: Callable[..., Any] = kf.fit


class Outcome(TypedDict):
    """The record keeps a job's answers and its process time."""

    answers: Answers
    seconds: float


def run(job: Job) -> Outcome:
    began = time.process_time()
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        answers = _answers(job)
    answers["warns"] = exactly(any(issubclass(warning.category, kf.FitWarning) for warning in caught))
    return Outcome(answers=answers, seconds=time.process_time() - began)


def _answers(job: Job) -> Answers:
    rng = np.random.default_rng(zlib.crc32(job.name.encode()))
    try:
        result = job.fitter(job.make_cost(rng), **job.options)
    except Exception as error:
        return _failure("fit", error)
    answers: Answers = {}
    for position, question in enumerate((describe, *job.ask)):
        try:
            answers |= question(result)
        except Exception as error:
            answers |= _failure(f"question {position}", error)
    return answers


def _failure(step: str, error: Exception) -> Answers:
    answers = {f"{step} raises": exactly(type(error).__name__)}
    if isinstance(error, kf.FitError) and error.result is not None:
        # The message of a failed fit quotes the place where it stopped, which is arbitrary.
        answers[f"{step} message"] = unjudged(str(error))
        answers[f"{step} findings"] = exactly(sorted(finding.code for finding in error.result.findings))
    else:
        answers[f"{step} message"] = exactly(str(error))
    return answers
