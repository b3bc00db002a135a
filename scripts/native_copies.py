"""Pack the sources of the natively compiled functions, after one has changed: python scripts/native_copies.py"""

import ast
import base64
import importlib
import json
import re
import textwrap
import zlib
from pathlib import Path

from keenfit.engine.targets import native

SOURCE = Path(__file__).resolve().parent.parent / "src"


def sources():
    """Of each function that is given to ``native``, and of those that it calls."""
    waiting, found = [], {}
    for path in sorted(SOURCE.rglob("*.py")):
        for name in re.findall(r"\bnative\(([\w.]+)[,)]", path.read_text("utf-8")):
            function = importlib.import_module(".".join(path.relative_to(SOURCE).with_suffix("").parts))
            for part in name.split("."):
                function = getattr(function, part)
            waiting.append(function)
    for function in waiting:
        if (name := f"{function.__module__}.{function.__name__}") not in found:
            found[name] = native.source_of(function)
            called = (node.func for node in ast.walk(ast.parse(found[name])) if isinstance(node, ast.Call))
            others = (function.__globals__.get(node.id) for node in called if isinstance(node, ast.Name))
            waiting += [other for other in others if hasattr(other, "__code__") and other is not native.integers]
    return found


if __name__ == "__main__":
    lines = textwrap.wrap(base64.b64encode(zlib.compress(json.dumps(sources()).encode(), 9)).decode(), 120)
    header = '"""Written by scripts/native_copies.py: the sources that ``native`` compiles, as compressed JSON."""'
    text = "\n".join([header, "", 'PACKED = """', *lines, '"""', ""])
    (SOURCE / "keenfit/engine/targets/native_copies.py").write_text(text, "utf-8")
