"""torchmetrics Metrics. Each is built on real examples, is updated with samples, and computes named scores."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
