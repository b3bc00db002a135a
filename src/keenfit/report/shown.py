"""The ways in which anything with a document can be shown."""

from __future__ import annotations

from keenfit import report


class Shown:
    """A result of this class prints as a summary, in a terminal or a notebook, and converts to LaTeX or Markdown."""

    __slots__ = ()

    def _document(self) -> report.Document:
        """Return the blocks that every format is made from."""
        raise NotImplementedError

    def __repr__(self) -> str:
        return report.as_text(self._document())

    def _repr_html_(self) -> str:
        return report.as_html(self._document())

    def to_markdown(self) -> str:
        """Return the summary as Markdown."""
        return report.as_markdown(self._document())

    def to_latex(self) -> str:
        """Return the summary's tables, each a ``tabular`` that needs no package."""
        return report.as_latex(self._document())
