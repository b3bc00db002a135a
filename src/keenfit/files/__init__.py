"""This package reads data files into tables, and writes and reads saved results.

`reading.read` opens a file and hands it to one of the readers in `formats`. Those of text and spreadsheets find their
table with `layout`. Each reader describes its columns as `fields`, and returns a `table.Table` of them.

The names in ``__init__.pyi`` are attributes of this package, and the module of each is loaded when it is first used.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
