"""Fit implicit models: those you can sample from but whose likelihood you cannot write down."""

import lazy_loader

# torch and Lightning take seconds to import, so each name in __init__.pyi is fetched on first use.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
