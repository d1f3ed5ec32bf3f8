"""Samplers: modules that map noise to examples. A run folder may name only the classes listed here."""

from imle.models.conv import ConvGenerator
from imle.models.generator import Generator
from imle.models.mlp import MLP

__all__ = ["MLP", "ConvGenerator", "Generator"]
