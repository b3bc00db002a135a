"""The cost of a HistFactory workspace, which is read from its file and patched."""

from __future__ import annotations

from typing import Any

from keenfit.costs.cost import Cost
from keenfit.costs.workspace.modifiers import term_of
from keenfit.costs.workspace.schema import Patch, PatchSet
from keenfit.errors import InputError, suggest
from keenfit.files.workspaces import parsed_json, patch_set_of, patched, specification_of, with_settings_placed

Signal = str | tuple[float | str, ...] | None


class Workspace(Cost):
    """A HistFactory likelihood in pyhf's JSON, such as the LHC's experiments publish.

    Its parameters have pyhf's names, starts, limits and interpolation, and its value is pyhf's ``twice_nll``.

    Parameters
    ----------
    source
        The file, which may be gzipped; or the parsed object, or pyhf's ``Workspace``.
    patch
        A JSON Patch or a patch set, likewise; or a list of patches, which are applied in turn.
    signal
        The name of one patch in the set, or its values, such as ``(700, 250)``.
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
        self, source: Any, *, patch: Any = None, signal: Signal = None, measurement: str | None = None
    ) -> None:
        whole, what = parsed_json(source, "The workspace")
        if isinstance(whole, dict) and "patches" in whole:
            raise InputError(f"{what} is a patch set. Give the workspace that it belongs to, and this as the patch.")
        if patch is None:
            _refuse_signal(signal)
        else:
            whole = _with_patch(whole, patch, signal, measurement)
            what += ", once patched,"
        term = term_of(specification_of(whole, what), measurement)
        self.poi = term.poi
        self.regions = tuple(term.region_names())
        super().__init__(term)


def _with_patch(whole: Any, patch: Any, signal: Signal, measurement: str | None) -> Any:
    """Return a workspace with a patch applied, or with the patch of this signal in a set."""
    operations, name = parsed_json(patch, "The patch")
    patch_set = patch_set_of(operations, name, whole)
    if patch_set is None:
        _refuse_signal(signal)
    else:
        operations = chosen_patch(patch_set, signal).patch
    return patched(whole, with_settings_placed(operations, _position_of(measurement, whole)), name)


def _refuse_signal(signal: Signal) -> None:
    if signal is not None:
        raise InputError(f"The signal {signal!r} would be one of a patch set, but no patch set was given.")


def _position_of(measurement: str | None, whole: Any) -> int:
    """Return the index of a measurement in a workspace that is yet to be checked; 0 if it cannot be found."""
    try:
        return [one["name"] for one in whole["measurements"]].index(measurement)
    except (LookupError, TypeError, ValueError):
        return 0


def chosen_patch(patches: PatchSet, signal: Signal) -> Patch:
    """Return the patch with this name or these values, or the only one."""
    by_name = {patch.metadata.name: patch for patch in patches.patches}
    if len(by_name) < len(patches.patches):
        raise InputError("Two patches of the set have the same name.")
    if signal is None and len(by_name) > 1:
        raise InputError(f"The patch set has {len(by_name):,} signals; name one with signal=. {suggest('', by_name)}")
    if isinstance(signal, tuple | list):
        matches = [patch for patch in patches.patches if patch.metadata.values == list(signal)]
        if len(matches) != 1:
            raise InputError(f"{len(matches)} signals of the set have the values {signal}. {suggest('', by_name)}")
        return matches[0]
    if signal is not None and signal not in by_name:
        raise InputError(f"The patch set has no signal {signal!r}. {suggest(signal, by_name)}")
    return patches.patches[0] if signal is None else by_name[signal]
