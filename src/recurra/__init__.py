"""Recurra finds what keeps happening in long sensor logs, and what follows from it.

The public names are listed in `__init__.pyi`. They load on first use, so importing the package is cheap.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
__version__ = "0.2.0"
