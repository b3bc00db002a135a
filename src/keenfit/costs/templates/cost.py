"""Template fits as users ask for them."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from keenfit.containers.quantities import are_the_same
from keenfit.costs.cost import Cost
from keenfit.costs.templates.template_set import TemplateSet
from keenfit.costs.templates.term import TemplatesTerm
from keenfit.data import arrays
from keenfit.data.arrays import Column
from keenfit.data.bin_axes import Binning
from keenfit.data.guard import Guard
from keenfit.data.histograms import histograms_of, source_of
from keenfit.data.own_errors import Sources
from keenfit.data.selection import note_dropped
from keenfit.engine.ir.graph import Array
from keenfit.errors import InputError, listed, suggest

if TYPE_CHECKING:
    from keenfit.costs.templates.morphing import Morphing

METHODS = ("barlow-beeston", "fixed")


class Templates(Cost):
    """Fit the yield in the data of each of several templates.

    Parameters
    ----------
    counts
        The data: an array, a UHI histogram, or what ``np.histogram`` returns.
    templates
        A mapping from each yield's name to its histogram, in the same bins. Only their shapes count.
    scale
        ``{template: formula}``, such as ``{"signal": "mu"}``. The templates then keep their own normalisation, each
        times its formula, and the parameters are those of the formulas. Add such costs to fit several regions.
    variances
        A mapping from the name of each weighted template to its sums of squared weights; ``"counts"`` gives the data's.
    edges
        The bin edges, for plots; a list of them says that the histograms have several dimensions.
    method
        ``"barlow-beeston"`` carries the statistical error of the templates' shapes; ``"fixed"`` takes them as exact.
    systematics
        ``{source: {template: effect}}``. An effect is a relative error of the normalisation, its factors
        ``(down, up)``, or the two varied histograms ``(down, up)``. Each source is a parameter with a unit Gaussian
        constraint, shared by all the costs of a sum.

    Examples
    --------
    >>> cost = Templates([30, 42, 19, 9], {"peak": [5, 60, 30, 5], "tail": [50, 25, 15, 10]})
    """

    def __init__(
        self,
        counts: Any,
        templates: Mapping[str, Any],
        *,
        scale: Mapping[str, Any] | None = None,
        variances: Mapping[str, Any] | None = None,
        edges: Any = None,
        method: str = "barlow-beeston",
        systematics: Mapping[str, Mapping[str, Any]] | None = None,
    ) -> None:
        if method not in METHODS:
            raise InputError(f"There is no method {method!r}. {suggest(method, METHODS)}")
        names, variances = _names_of(templates), _variances_of(variances, _names_of(templates))
        sources = [source_of("counts", counts, None if "counts" in names else variances.get("counts"))]
        for name in names:
            source = source_of(name, templates[name], variances.get(name), exact=method == "fixed")
            sources.append(source._replace(is_data=False))
        if scale is not None:
            _require_one_unit([source.counts for source in sources])
        (data, *made), binning = histograms_of(sources, edges)
        for one in made:
            arrays.same_length(data.counts, one.counts)
        every, bins = (data, *made), data.counts.values.shape[-1]
        batch, guard = arrays.batch_of([one.counts for one in every]), Guard()
        masks = [one.counts.mask for one in every if one.counts.mask is not None]
        places = np.flatnonzero(~np.logical_or.reduce(masks)) if masks else np.arange(bins)

        def kept(values: Array | None) -> Any:
            return None if values is None else np.ascontiguousarray(values[..., places] if masks else values)

        for one in () if masks or batch is None else every:
            guard.watch(one.counts.name, one.counts.values)
            guard.watch(f"The array of variances of {one.counts.name}", one.variances)
        whole = {name: one.counts for name, one in zip(names, made, strict=True)}
        morphing = None
        if systematics or scale is not None:
            names, morphing = _morphing(whole, scale, systematics or {}, binning, places)
            made = [one for name, one in zip(whole, made, strict=True) if name in names]
        term = TemplatesTerm(
            morphing=morphing,
            notes=note_dropped(bins - len(places), bins, "bins", "are masked"),
            counts=kept(data.counts.values),
            variances=kept(data.variances),
            templates=TemplateSet.of(
                names,
                [kept(one.counts.values) for one in made],
                [kept(one.variances) for one in made],
                [one.variances_lost for one in made],
            ),
            method=method,
            edges=binning.edges(numeric=False),
            kept=places,
            sources=Sources(source for one in sources if not one.exact for source in one.sources),
            guard=guard,
            bad_rows=None
            if batch is None
            else np.any([one.bad_rows for one in every if one.bad_rows is not None], axis=0),
        )
        if batch is None:
            _check_totals(term)
        else:
            term = replace(term, bad_rows=term.bad_rows | _unusable_rows(term))
        super().__init__(term)


def _require_one_unit(histograms: list[Column]) -> None:
    """Refuse templates that keep their normalisation, unless they are in the unit of the data and of each other."""
    with_units = [one for one in histograms if one.unit is not None]
    for other in with_units[1:]:
        if not are_the_same(other.unit, with_units[0].unit):
            raise InputError(
                f"{with_units[0].name} and {other.name} have different units, and with scale= a template keeps its"
                " normalisation. Convert them to one unit."
            )


def _morphing(
    templates: Mapping[str, Column], scale: Any, systematics: Any, binning: Binning, kept: Array
) -> tuple[list[str], Morphing]:
    """With the templates that count: a process with a scale may be absent from a region."""
    from keenfit.costs.templates.morphing import Morphing
    from keenfit.costs.templates.scales import check_scales, scales_of
    from keenfit.costs.templates.systematics import effects_of

    names, scales = list(templates), None
    if scale is not None:
        check_scales(scale, names)
    effects = effects_of(
        systematics, templates, scales_of(scale, names).names if scale is not None else names, binning, kept
    )
    if scale is None:
        with np.errstate(all="ignore"):
            effects = [
                one._replace(sides=one.sides / templates[one.template].values[kept].sum())
                if one.sides.ndim > 1
                else one
                for one in effects
            ]
    else:
        varied = {one.template for one in effects if one.sides.ndim > 1 and one.sides.any()}
        if not (names := [name for name in names if templates[name].values[..., kept].any() or name in varied]):
            raise InputError("Every template is empty.")
        scales, effects = scales_of(scale, names), [one for one in effects if one.template in names]
    return names, Morphing.of(names, len(kept), list(systematics), effects, scales)


def _unusable_rows(term: TemplatesTerm) -> Array:
    """Those that ``_check_totals`` would refuse."""
    counts = term.counts
    if term.scales:
        return np.asarray(((counts != 0) & ~term.templates.covered).any(axis=-1))
    faults = [~(contents.sum(axis=-1) > 0) for contents in (*term.templates.contents, *[counts] * term.weighted)]
    faults.append(counts.any(axis=-1) & ~((counts != 0) & term.templates.covered).any(axis=-1))
    return np.asarray(np.any(np.broadcast_arrays(*faults), axis=0))


def _check_totals(term: TemplatesTerm) -> None:
    if term.scales and (lost := term.kept[(term.counts != 0) & ~term.templates.covered]).size:
        raise InputError(
            f"Every template is empty in bin{'s' * (lost.size > 1)} {listed(lost)}, where there is data, so no scale"
            " can give it. Add the missing process, or mask or merge bins."
        )
    for name, contents in zip(term.yields, term.templates.contents, strict=True):
        if not (contents.sum() > 0 or term.scales):
            raise InputError(f"The template {name} adds up to {contents.sum():g}, so it has no shape.")
    if term.weighted and not term.counts.sum() > 0:
        raise InputError(f"The counts add up to {term.counts.sum():g}, so there is nothing to fit.")
    if term.counts.any() and not term.counts[term.templates.covered].any():
        raise InputError("All the data lies in bins where every template is empty.")


def _names_of(templates: Any) -> list[str]:
    names = arrays.column_names(templates)
    if not names or (isinstance(templates, Mapping) and len(names) < len(templates)):
        raise InputError("templates maps a name to each histogram: {'signal': ..., 'background': ...}.")
    return names


def _variances_of(variances: Any, names: list[str]) -> Mapping[str, Any]:
    if variances is not None and not isinstance(variances, Mapping):
        raise InputError(
            "variances maps the name of each weighted template, or 'counts', to its sums of squared weights."
        )
    if unknown := [name for name in variances or () if name not in (*names, "counts")]:
        raise InputError(f"variances names {unknown[0]!r}, which is no template. {suggest(unknown[0], names)}")
    return variances or {}
