"""Models of a few parameters: families, regressions, copulas and simulators."""

import inspect
import pkgutil
import re
from functools import cache
from importlib import import_module
from typing import Any


@cache
def built_in(base: type) -> dict[str, Any]:
    """This package's subclasses of `base` that can draw, by their names in snake case. A new file is found too."""
    modules = (import_module(f"{__name__}.{module.name}") for module in pkgutil.iter_modules(__path__))
    kinds = (kind for module in modules for _, kind in inspect.getmembers(module, inspect.isclass))
    found = (
        kind for kind in kinds if issubclass(kind, base) and kind is not base and kind.__module__.startswith(__name__)
    )
    return {re.sub("(?<!^)(?=[A-Z])", "_", kind.__name__).lower(): kind for kind in found}
