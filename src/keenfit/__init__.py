"""Fit models to measurements: right by default, and fast.

The public names are listed in ``__init__.pyi``. The module of each is loaded when it is first used.
"""

import lazy_loader

# What every fit needs is loaded at once. That also makes the shapes known to formulas.
from keenfit.analyses import fitting as _fitting  # noqa: F401

_public_name, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)


def __getattr__(name):
    if name != "__version__":
        return _public_name(name)
    # This module is slow to import, so it waits until it is needed.
    from importlib.metadata import version

    return version("keenfit")
