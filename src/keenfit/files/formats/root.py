"""ROOT files: trees, graphs, profiles and efficiencies as tables, and histograms."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, BinaryIO, Protocol

from keenfit.errors import InputError, optional_module, suggest
from keenfit.files.choosing import Choice, Sheet, chosen
from keenfit.files.formats.arrays import array_column
from keenfit.files.formats.revisiting import Revisited
from keenfit.files.formats.root_points import GRAPHS, efficiency_table, graph_table, profile_table
from keenfit.files.table import BadCellError, Field, ParsedColumn, Table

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


def read_root(reopen: Callable[[], BinaryIO], source: str, name: str | None, sheet: Sheet) -> Table | RootHistogram:
    """Return the named object, or the only one in the file that holds data."""
    uproot = optional_module("uproot", "Reading a ROOT file", "keenfit[root]")
    stored = Revisited(reopen, source, partial(uproot.open, array_cache=None, use_threads=False))
    with _opened(stored) as file:
        classes = file.classnames(cycle=False)
        kinds = {key: kind for key, kind in classes.items() if kind.startswith(_TREES + _HISTOGRAMS) or kind in _POINTS}
        unread = classes.keys() - kinds.keys()
        if name and name.strip("/") in unread:
            kind = classes[name.strip("/")]
            raise InputError(f"{source}:{name} is a {kind}, which is not read. {suggest('', kinds)}")
        if not kinds:
            raise InputError(f"{source} holds no tree, histogram, graph, profile or efficiency.")
        if sheet is not None:
            if name:
                raise InputError(f"Choose in {source} by :{name} or by sheet= (--sheet), not both.")
            name = list(kinds)[chosen([Choice(*each) for each in kinds.items()], sheet, source)]
        if not name and len(kinds) > 1:
            raise InputError(f"{source} holds several objects. Name one as {source}:NAME. {suggest('', kinds)}")
        name = name.strip("/") if name else next(iter(kinds))
        kind = kinds.get(name.partition(";")[0])
        if kind is None:
            raise InputError(f"{source} has no object {name!r}. {suggest(name, kinds)}")
        item = file[name]
        if kind in _POINTS:
            return _POINTS[kind](item, f"{source}:{name}")
        if kind.startswith(_HISTOGRAMS):
            histogram: RootHistogram = item
            return histogram
        fields = [Field(key, partial(_branch, stored, item, key)) for key in item.keys()]  # noqa: SIM118
        return Table(f"{source}:{name}", fields, range(1, item.num_entries + 1))


def _branch(stored: Revisited, tree: Any, key: str) -> ParsedColumn:
    with _opened(stored):
        # Indexed by name, since uproot's `arrays` would evaluate the name as an expression.
        array = tree[key].array()
        flat = array.ndim == 1 and not array.fields
        values = array.to_numpy() if flat else None
    if values is None:
        raise BadCellError(0, "it holds several values an entry. Select or flatten them with uproot first.")
    return array_column(values)


@contextlib.contextmanager
def _opened(stored: Revisited) -> Iterator[Any]:
    source = stored.source
    try:
        with stored.visit() as file:
            if stored.size < file.file.fEND:
                raise InputError(f"{source} is a ROOT file that is cut short, after {stored.size:,} bytes.")
            yield file
    except InputError:
        raise
    except Exception as error:  # uproot and its decompressors share no base class for a damaged file
        raise InputError(f"{source} cannot be read as a ROOT file, and may be damaged or cut short: {error}") from error
