"""This module finds the source of the modules whose functions are compiled natively.

A frozen application holds only bytecode. For such installs, ``scripts/build_hook.py`` adds the module
``packed_sources`` to the wheel, with the text of every module that imports ``keenfit.engine.targets.native``. The
copy is a module, and not a data file, because freezers follow imports and leave data files behind.
"""

from __future__ import annotations

import inspect
import sys


def source_lines(module_name: str) -> list[str]:
    """Return the lines of an imported module, from its installed source or else from the wheel's copy."""
    try:
        return inspect.getsourcelines(sys.modules[module_name])[0]
    except OSError:
        from keenfit.engine.targets.packed_sources import LINES

        return list(LINES[module_name])
