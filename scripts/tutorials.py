"""Run the tutorials, and write their figures and what they print to docs/figures: python scripts/tutorials.py"""

import contextlib
import io
import re
import warnings
from pathlib import Path

import matplotlib

DOCS = Path(__file__).resolve().parent.parent / "docs"

matplotlib.use("Agg")
matplotlib.rcParams["savefig.dpi"] = 90
warnings.simplefilter("ignore")
with contextlib.chdir(DOCS / "figures"):
    for script in sorted(DOCS.glob("tutorials/*.py")):
        names = {}
        for section, code in re.findall(r"\[start:(\w+)\]\n(.*?)# --8<--", script.read_text("utf-8"), re.DOTALL):
            with contextlib.redirect_stdout(io.StringIO()) as printed:
                exec(code, names)
            if printed.getvalue():
                Path(f"{script.stem}.{section}.txt").write_text(printed.getvalue(), "utf-8")
