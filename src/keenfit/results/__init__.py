"""The objects that users get back: the result of a fit, and what is derived from one or from many.

The names in ``__init__.pyi`` are attributes of this package, and the module of each is loaded when it is first used.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
