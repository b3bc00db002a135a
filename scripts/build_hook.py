"""This hook adds a copy of the natively compiled modules' source to the wheel, for installs that keep only bytecode.

It reads the source as text, so building needs none of keenfit's dependencies. ``keenfit.engine.targets.sources`` reads
the copy.
"""

import re
import tempfile
from pathlib import Path

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

PACKED_MODULE = "keenfit/engine/targets/packed_sources.py"
IMPORT_OF_NATIVE = re.compile(r"keenfit\.engine\.targets(\.native\b| import .*\bnative\b)")


def packed_sources(source_folder):
    """Return the text of a module whose ``LINES`` holds, by name, each module that imports ``native``."""
    lines_by_module = {}
    for path in sorted(source_folder.rglob("*.py")):
        text = path.read_text("utf-8")
        if IMPORT_OF_NATIVE.search(text):
            name = ".".join(path.relative_to(source_folder).with_suffix("").parts).removesuffix(".__init__")
            lines_by_module[name] = [line + "\n" for line in text.split("\n")]
    return f'"""This module was written when the wheel was built."""\n\nLINES = {lines_by_module!a}\n'


class PackSources(BuildHookInterface):
    def initialize(self, version, build_data):
        self.scratch = tempfile.TemporaryDirectory()
        if version == "editable":  # such an install reads the source itself
            return
        packed = Path(self.scratch.name, "packed_sources.py")
        packed.write_text(packed_sources(Path(self.root, "src")), "ascii")
        build_data["force_include"][str(packed)] = PACKED_MODULE

    def finalize(self, version, build_data, artifact_path):
        self.scratch.cleanup()
