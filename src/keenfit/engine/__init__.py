"""The engine builds graphs, differentiates them and compiles them. Nothing here knows any statistics."""

from keenfit.engine.math import arithmetic, functions, leaves, reductions, special  # noqa: F401  (they define the Ops)
from keenfit.engine.runtime import forking as _forking  # noqa: F401  (importing it makes a fork safe)
