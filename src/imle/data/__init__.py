"""File readers, which return the `Splits` of a data set, and the ways to give those a condition."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
