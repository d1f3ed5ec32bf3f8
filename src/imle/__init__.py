"""Fit implicit models: those you can sample from but whose likelihood you cannot write down."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from imle.methods.autoencoder import Autoencoder
    from imle.methods.gan import GAN
    from imle.methods.imle import IMLE
    from imle.methods.mmd import MMD
    from imle.methods.variants import AdaptiveRematching, Rejection
    from imle.pairwise import nearest
    from imle.runs.trained import load
    from imle.training.datamodule import DataModule

__all__ = ["GAN", "IMLE", "MMD", "AdaptiveRematching", "Autoencoder", "DataModule", "Rejection", "load", "nearest"]

# torch and Lightning take seconds to import, so each name is fetched on first use.
_HOMES = {
    "AdaptiveRematching": "imle.methods.variants",
    "Autoencoder": "imle.methods.autoencoder",
    "DataModule": "imle.training.datamodule",
    "GAN": "imle.methods.gan",
    "IMLE": "imle.methods.imle",
    "MMD": "imle.methods.mmd",
    "Rejection": "imle.methods.variants",
    "load": "imle.runs.trained",
    "nearest": "imle.pairwise",
}


def __getattr__(name: str) -> Any:
    if name in ("data", "metrics", "models", "objectives", "pairwise", "stats"):
        return import_module(f"imle.{name}")
    if name not in _HOMES:
        raise AttributeError(f"module 'imle' has no attribute {name!r}")
    globals()[name] = getattr(import_module(_HOMES[name]), name)
    return globals()[name]


def __dir__() -> list[str]:
    return __all__
