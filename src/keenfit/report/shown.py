"""The ways in which anything with a document can be shown."""

from __future__ import annotations

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from keenfit.report.document import Document


class Shown:
    """Prints as a summary, in a terminal or a notebook, and gives its tables as LaTeX or Markdown."""

    __slots__ = ()

    def _document(self) -> Document:
        raise NotImplementedError

    def __repr__(self) -> str:
        from keenfit.report.text import as_text

        return as_text(self._document())

    def _repr_html_(self) -> str:
        from keenfit.report.pages import as_html

        return as_html(self._document())

    def to_markdown(self) -> str:
        """The summary as Markdown."""
        from keenfit.report.markup import as_markdown

        return as_markdown(self._document())

    def to_latex(self) -> str:
        """The summary's tables, each a ``tabular`` that needs no package."""
        from keenfit.report.markup import as_latex

        return as_latex(self._document())
