"""Fit implicit models: those you can sample from but whose likelihood you cannot write down."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from imle.pairwise import nearest
    from imle.runs.trained import load
    from imle.training.autoencoder import Autoencoder
    from imle.training.datamodule import DataModule
    from imle.training.gan import GAN
    from imle.training.imle import IMLE
    from imle.training.mmd import MMD
    from imle.training.variants import AdaptiveRematching, Rejection

__all__ = ["GAN", "IMLE", "MMD", "AdaptiveRematching", "Autoencoder", "DataModule", "Rejection", "load", "nearest"]

# torch and Lightning take seconds to import, so each name is fetched on first use.
_HOMES = {
    "AdaptiveRematching": "imle.training.variants",
    "Autoencoder": "imle.training.autoencoder",
    "DataModule": "imle.training.datamodule",
    "GAN": "imle.training.gan",
    "IMLE": "imle.training.imle",
    "MMD": "imle.training.mmd",
    "Rejection": "imle.training.variants",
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
