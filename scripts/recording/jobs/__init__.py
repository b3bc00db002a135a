"""Each module here lists the jobs of some areas. Their data is drawn with NumPy, so keenfit cannot change it."""

from recording.job import Job
from recording.jobs import combined, densities, failures, points, tables


def all_jobs() -> list[Job]:
    return [job for module in (points, densities, tables, combined, failures) for job in module.jobs()]
