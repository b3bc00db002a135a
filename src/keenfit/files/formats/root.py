"""ROOT files are read here: their histograms as such, and their trees, graphs, profiles and efficiencies as tables."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from functools import partial
from typing import Any, Protocol

from keenfit.errors import InputError, optional_module, suggest
from keenfit.files.choosing import Choice, Sheet, chosen
from keenfit.files.fields import BadCellError, Field, ParsedColumn
from keenfit.files.formats.arrays import array_column
from keenfit.files.formats.failures import reading_as
from keenfit.files.formats.revisiting import Opener, Revisited
from keenfit.files.formats.root_points import GRAPHS, efficiency_table, graph_table, profile_table
from keenfit.files.table import Table

_TREES = ("TTree", "TNtuple", "ROOT::RNTuple")
_HISTOGRAMS = ("TH1", "TH2", "TH3", "TProfile2D", "TProfile3D")
_POINTS = {"TProfile": profile_table, "TEfficiency": efficiency_table} | dict.fromkeys(GRAPHS, graph_table)


class RootHistogram(Protocol):
    """A histogram that follows UHI's ``PlottableHistogram`` protocol."""

    @property
    def axes(self) -> Any: ...
    @property
    def kind(self) -> Any: ...
    def values(self) -> Any: ...
    def variances(self) -> Any: ...
    def counts(self) -> Any: ...


def read_root(reopen: Opener, source: str, name: str | None, sheet: Sheet) -> Table | RootHistogram:
    """Return the named object, or the only one in the file that holds data."""
    uproot = optional_module("uproot", "Reading a ROOT file", "keenfit[root]")
    stored = Revisited(reopen, source, partial(uproot.open, array_cache=None, use_threads=False))
    with _opened(stored) as file:
        classes = _readable_objects(file.classnames(cycle=False), name, source)
        name = _chosen_name(classes, name, sheet, source)
        kind = classes.get(name.partition(";")[0])  # a semicolon and a number choose one version of an object
        if kind is None:
            raise InputError(f"{source} has no object {name!r}. {suggest(name, classes)}")
        item = file[name]
        if kind in _POINTS:
            return _POINTS[kind](item, f"{source}:{name}")
        if kind.startswith(_HISTOGRAMS):
            histogram: RootHistogram = item
            return histogram
        fields = [Field(key, partial(_branch, stored, item, key)) for key in item.keys()]  # noqa: SIM118
        return Table(f"{source}:{name}", fields, range(1, item.num_entries + 1))


def _readable_objects(classes: dict[str, str], name: str | None, source: str) -> dict[str, str]:
    """Return the classes of the objects that hold data, by name, unless there is none or `name` is another."""
    readable = {key: kind for key, kind in classes.items() if kind.startswith(_TREES + _HISTOGRAMS) or kind in _POINTS}
    key = (name or "").strip("/")
    if key in classes and key not in readable:
        raise InputError(f"{source}:{name} is a {classes[key]}, which is not read. {suggest('', readable)}")
    if not readable:
        raise InputError(f"{source} holds no tree, histogram, graph, profile or efficiency.")
    return readable


def _chosen_name(classes: dict[str, str], name: str | None, sheet: Sheet, source: str) -> str:
    """Return the name that the user gave after the file's or with `sheet`, or else that of the only object."""
    if name and sheet is not None:
        raise InputError(f"Choose in {source} by :{name} or by sheet= (--sheet), not both.")
    if name:
        return name.strip("/")
    if sheet is None and len(classes) > 1:
        raise InputError(f"{source} holds several objects. Name one as {source}:NAME. {suggest('', classes)}")
    choices = [Choice(key, kind) for key, kind in classes.items()]
    index, _ = chosen(choices, sheet, source)
    return choices[index].name


def _branch(stored: Revisited, tree: Any, key: str) -> ParsedColumn:
    with _opened(stored):
        # Indexed by name, since uproot's `arrays` would evaluate the name as an expression.
        array = tree[key].array()
        values = array.to_numpy() if array.ndim == 1 and not array.fields else None
    if values is None:
        raise BadCellError(0, "it holds several values an entry. Select or flatten them with uproot first.")
    return array_column(values)


@contextlib.contextmanager
def _opened(stored: Revisited) -> Iterator[Any]:
    with reading_as("a ROOT file", stored.source), stored.visit() as file:
        if stored.size < file.file.fEND:
            raise InputError(f"{stored.source} is a ROOT file that is cut short, after {stored.size:,} bytes.")
        yield file
