"""HistFactory workspaces, as users get them."""

from __future__ import annotations

from typing import Any

from keenfit.costs.cost import Cost
from keenfit.costs.workspace.modifiers import term_of
from keenfit.costs.workspace.schema import Patch, PatchSet
from keenfit.errors import InputError, suggest
from keenfit.files.workspaces import parsed_json, patch_set_of, patched, specification_of


class Workspace(Cost):
    """A HistFactory likelihood in pyhf's JSON, such as the LHC's experiments publish.

    Its parameters have pyhf's names, starts, limits and interpolation, and its value is pyhf's ``twice_nll``.

    Parameters
    ----------
    source
        The file, which may be gzipped; or the parsed object.
    patch
        A JSON Patch or a patch set, likewise.
    signal
        The name of one patch in the set.
    measurement
        The name of the measurement to use; by default the first.

    Attributes
    ----------
    poi
        The parameter of interest; None if the model has no such parameter, as before a signal is patched in.
    regions
        The names of the channels, for ``part=``.
    """

    poi: str | None
    regions: tuple[str, ...]

    def __init__(
        self, source: Any, *, patch: Any = None, signal: str | None = None, measurement: str | None = None
    ) -> None:
        whole, what = parsed_json(source, "The workspace")
        if isinstance(whole, dict) and "patches" in whole:
            raise InputError(f"{what} is a patch set. Give the workspace that it belongs to, and this as the patch.")
        operations, name = (None, "") if patch is None else parsed_json(patch, "The patch")
        patches = None if patch is None else patch_set_of(operations, name, whole)
        if patches is None and signal is not None:
            raise InputError(f"The signal {signal!r} would be one of a patch set, but no patch set was given.")
        if patch is not None:
            whole = patched(whole, operations if patches is None else chosen_patch(patches, signal).patch, name)  # type: ignore[arg-type]
            what += ", once patched,"
        term = term_of(specification_of(whole, what), measurement)
        self.poi, self.regions = term.poi, tuple(term.region_names())
        super().__init__(term)


def chosen_patch(patches: PatchSet, signal: str | None) -> Patch:
    by_name = {patch.metadata.name: patch for patch in patches.patches}
    if len(by_name) < len(patches.patches):
        raise InputError("Two patches of the set have the same name.")
    if signal is None and len(by_name) > 1:
        raise InputError(f"The patch set has {len(by_name):,} signals; name one with signal=. {suggest('', by_name)}")
    if signal is not None and signal not in by_name:
        raise InputError(f"The patch set has no signal {signal!r}. {suggest(signal, by_name)}")
    return patches.patches[0] if signal is None else by_name[signal]
