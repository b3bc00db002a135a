"""Record a few hundred varied fits, or compare today's answers with a record.

Write a record before a change that should alter no result, and compare with it afterwards::

    python scripts/record_fits.py write before.json
    python scripts/record_fits.py compare before.json -k templates -k sums/

The jobs use only the public interface, so an older version can write the record. A job's name begins with its area:
squares, counts, binned, unbinned, efficiency, templates, workspace, constraints, sums, batches, global, minimize or
failures. Each job has seeded data of its own, so a filter does not change its answers.
"""

import argparse
import json
import sys
from pathlib import Path

from recording.comparison import differences, slowdown
from recording.job import Job, run
from recording.jobs import all_jobs


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("action", choices=["write", "compare"])
    parser.add_argument("file", type=Path)
    parser.add_argument("-k", action="append", metavar="TEXT", help="run the jobs with this in their name; repeatable")
    parser.add_argument("--tolerance", type=float, default=1e-3, help="in units of a value's error (default 0.001)")
    parser.add_argument("--exact", action="store_true", help="compare bit for bit")
    return parser.parse_args()


def write(jobs: list[Job], path: Path) -> None:
    record = {job.name: run(job) for job in jobs}
    path.write_text(json.dumps(record, indent=1), encoding="utf-8")
    seconds = sum(outcome["seconds"] for outcome in record.values())
    print(f"Recorded {len(record)} jobs in {seconds:.0f} s of process time.")


def compare(jobs: list[Job], path: Path, tolerance: float | None) -> int:
    """Print each difference from the record, and return the number of jobs that differ."""
    record = json.loads(path.read_text(encoding="utf-8"))
    differing = 0
    for job in jobs:
        if job.name not in record:
            print(f"{job.name}: the record has no such job")
            differing += 1
            continue
        before = record[job.name]
        now = run(job)
        lines = differences(before, now, tolerance)
        if lines:
            differing += 1
        for line in lines + slowdown(before, now):
            print(f"{job.name}: {line}", flush=True)
    print(f"{differing} of {len(jobs)} jobs differ.")
    return differing


def main() -> None:
    arguments = parse_arguments()
    texts = arguments.k or [""]
    jobs = [job for job in all_jobs() if any(text in job.name for text in texts)]
    if not jobs:
        sys.exit(f"No job has {' or '.join(texts)} in its name.")
    if arguments.action == "write":
        write(jobs, arguments.file)
    elif compare(jobs, arguments.file, None if arguments.exact else arguments.tolerance):
        sys.exit(1)


if __name__ == "__main__":
    main()
