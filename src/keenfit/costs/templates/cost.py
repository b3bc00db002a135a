"""This module reads and checks a template fit as the user asks for it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from keenfit.containers.quantities import are_the_same
from keenfit.costs.cost import Cost
from keenfit.costs.templates.findings import named_bins
from keenfit.costs.templates.template_set import TemplateSet
from keenfit.costs.templates.term import TemplatesTerm
from keenfit.data import arrays
from keenfit.data.arrays import Column
from keenfit.data.bin_axes import Binning
from keenfit.data.guard import Guard
from keenfit.data.histograms import Histogram, HistogramSource, histograms_of, source_of
from keenfit.data.own_errors import Sources
from keenfit.data.selection import note_dropped
from keenfit.engine.ir.graph import Array
from keenfit.errors import InputError, suggest

if TYPE_CHECKING:
    from keenfit.costs.templates.morphing import Morphing
    from keenfit.costs.templates.systematics import Effect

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
        names = _names_of(templates)
        sources = _sources_of(counts, templates, names, _variances_of(variances, names), exact=method == "fixed")
        if scale is not None:
            _require_one_unit([source.counts for source in sources])
        histograms, binning = histograms_of(sources, edges)
        data, *others = histograms
        by_name = dict(zip(names, others, strict=True))
        for template in others:
            arrays.same_length(data.counts, template.counts)
        bad_rows = _bad_rows(histograms)
        bins = data.counts.values.shape[-1]
        masked = arrays.masked_in_any(one.counts for one in histograms)
        kept = np.arange(bins) if masked is None else np.flatnonzero(~masked)
        morphing = None
        if systematics or scale is not None:
            by_name, morphing = _morphing(by_name, scale, systematics or {}, binning, kept)
        term = TemplatesTerm(
            counts=_in_bins(data.counts.values, kept),
            variances=_in_bins(data.variances, kept),
            templates=_template_set(by_name, kept),
            morphing=morphing,
            method=method,
            edges=binning.edges(numeric=False),
            kept=kept,
            # One histogram has been copied, and so are the bins that a mask leaves.
            guard=_guard_of(histograms if bad_rows is not None and len(kept) == bins else []),
            notes=note_dropped(bins - len(kept), bins, "bins", "are masked"),
            sources=Sources(source for one in sources if not one.exact for source in one.sources),
        )
        if bad_rows is None:
            _check_totals(term)
        else:
            term = replace(term, bad_rows=bad_rows | _unusable_rows(term))
        super().__init__(term)


def _sources_of(
    counts: Any, templates: Any, names: Sequence[str], variances: Mapping[str, Any], *, exact: bool
) -> list[HistogramSource]:
    """Return the data and then each template. In ``variances``, a template called "counts" goes before the data."""
    sources = [source_of("counts", counts, None if "counts" in names else variances.get("counts"))]
    for name in names:
        source = source_of(name, templates[name], variances.get(name), exact=exact)
        sources.append(source._replace(is_data=False))
    return sources


def _bad_rows(histograms: Sequence[Histogram]) -> Array | None:
    """Return which rows of a batch have a bad value in any histogram, or None if this is no batch."""
    if arrays.batch_of([one.counts for one in histograms]) is None:
        return None
    return np.asarray(np.any([one.bad_rows for one in histograms if one.bad_rows is not None], axis=0))


def _in_bins(values: Array | None, kept: Array) -> Any:
    """Return the kept bins of an array, which is not copied if all are kept; or None for None."""
    if values is None:
        return None
    return np.ascontiguousarray(values if len(kept) == values.shape[-1] else values[..., kept])


def _template_set(templates: Mapping[str, Histogram], kept: Array) -> TemplateSet:
    return TemplateSet.of(
        list(templates),
        contents=[_in_bins(one.counts.values, kept) for one in templates.values()],
        squares=[_in_bins(one.variances, kept) for one in templates.values()],
        lost=[one.variances_lost for one in templates.values()],
    )


def _guard_of(histograms: Sequence[Histogram]) -> Guard:
    guard = Guard()
    for one in histograms:
        guard.watch(one.counts.name, one.counts.values)
        guard.watch(f"The array of variances of {one.counts.name}", one.variances)
    return guard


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
    templates: dict[str, Histogram], scale: Any, systematics: Any, binning: Binning, kept: Array
) -> tuple[dict[str, Histogram], Morphing]:
    """Return the templates that count, and how they change. A process with a scale may be absent from a region."""
    from keenfit.costs.templates.morphing import morphing_of
    from keenfit.costs.templates.scales import check_scales, scales_of
    from keenfit.costs.templates.systematics import effects_of

    names = list(templates)
    nominal = {name: one.counts for name, one in templates.items()}
    if scale is None:
        effects = effects_of(systematics, nominal, names, binning, kept)
        of_shapes = [_per_unit_yield(effect, nominal[effect.template], kept) for effect in effects]
        return templates, morphing_of(names, len(kept), list(systematics), of_shapes, None)
    check_scales(scale, names)
    effects = effects_of(systematics, nominal, scales_of(scale, names).names, binning, kept)
    names = _present(nominal, effects, kept)
    effects = [effect for effect in effects if effect.template in names]
    morphing = morphing_of(names, len(kept), list(systematics), effects, scales_of(scale, names))
    return {name: templates[name] for name in names}, morphing


@np.errstate(all="ignore")
def _per_unit_yield(effect: Effect, nominal: Column, kept: Array) -> Effect:
    """Return an effect on a template as one on its normalised shape."""
    return effect._replace(sides=effect.sides / nominal.values[kept].sum()) if effect.is_on_shape else effect


def _present(nominal: Mapping[str, Column], effects: Sequence[Effect], kept: Array) -> list[str]:
    """Return the templates that have some content, be it only in a variation."""
    varied = {effect.template for effect in effects if effect.is_on_shape and effect.sides.any()}
    names = [name for name, template in nominal.items() if name in varied or template.values[..., kept].any()]
    if not names:
        raise InputError("Every template is empty.")
    return names


def _unusable_rows(term: TemplatesTerm) -> Array:
    """Return which rows of a batch ``_check_totals`` would refuse."""
    is_filled = term.counts != 0
    is_unusable = is_filled.any(axis=-1) & ~(is_filled & term.templates.covered).any(axis=-1)
    if term.scales:
        return np.asarray(is_unusable | (is_filled & ~term.possible_bins).any(axis=-1))
    for contents in term.templates.contents:
        is_unusable = is_unusable | ~(contents.sum(axis=-1) > 0)
    if term.weighted:
        is_unusable = is_unusable | ~(term.counts.sum(axis=-1) > 0)
    return np.asarray(is_unusable)


def _check_totals(term: TemplatesTerm) -> None:
    """Refuse a single histogram that its templates cannot describe, whatever the parameters."""
    if term.scales:
        _require_covered(term)
    else:
        for name, contents in zip(term.templates.names, term.templates.contents, strict=True):
            if not contents.sum() > 0:
                raise InputError(f"The template {name} adds up to {contents.sum():g}, so it has no shape.")
    if term.weighted and not term.counts.sum() > 0:
        raise InputError(f"The counts add up to {term.counts.sum():g}, so there is nothing to fit.")
    if term.counts.any() and not term.counts[term.templates.covered].any():
        raise InputError("All the data lies in bins where every template is empty.")


def _require_covered(term: TemplatesTerm) -> None:
    lost = term.kept[(term.counts != 0) & ~term.possible_bins]
    if lost.size:
        raise InputError(
            f"Every template is empty in {named_bins(lost)}, where there is data, so no scale can give it. Add the"
            " missing process, or mask or merge bins."
        )


def _names_of(templates: Any) -> list[str]:
    names = arrays.column_names(templates)
    if not names or (isinstance(templates, Mapping) and len(names) < len(templates)):
        raise InputError("templates maps a name to each histogram: {'signal': ..., 'background': ...}.")
    return names


def _variances_of(variances: Any, names: list[str]) -> Mapping[str, Any]:
    """Return the argument ``variances`` as a mapping, and refuse a key that names no histogram."""
    if variances is None:
        return {}
    if not isinstance(variances, Mapping):
        raise InputError(
            "variances maps the name of each weighted template, or 'counts', to its sums of squared weights."
        )
    for name in variances:
        if name not in (*names, "counts"):
            raise InputError(f"variances names {name!r}, which is no template. {suggest(name, names)}")
    return variances
