"""Samplers: networks, and families of distributions. A run folder may name only the classes listed here."""

from imle.models.conv import ConvGenerator
from imle.models.gaussian import Gaussian, GaussianMixture
from imle.models.mlp import MLP
from imle.models.residual import ResidualGenerator
from imle.models.univariate import (
    Beta,
    Binomial,
    Cauchy,
    Exponential,
    Gamma,
    GAndK,
    Geometric,
    Pareto,
    Poisson,
    Spike,
    Uniform,
)

__all__ = [
    "MLP",
    "Beta",
    "Binomial",
    "Cauchy",
    "ConvGenerator",
    "Exponential",
    "GAndK",
    "Gamma",
    "Gaussian",
    "GaussianMixture",
    "Geometric",
    "Pareto",
    "Poisson",
    "ResidualGenerator",
    "Spike",
    "Uniform",
]
