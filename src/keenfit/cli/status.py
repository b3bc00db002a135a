"""The exit status of the command."""

from keenfit.errors import FitError

VALID = 0
NOT_VALID = 1
BAD_INPUT = 2  # or an output that cannot be written


def status_of(error: Exception) -> int:
    """Return the status with which this error ends the command."""
    return NOT_VALID if isinstance(error, FitError) else BAD_INPUT
