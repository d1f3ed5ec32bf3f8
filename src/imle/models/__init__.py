"""Samplers: networks, families, regressions and copulas. A run folder may name only the classes listed here."""

from imle.models.families.copulas import Copula
from imle.models.families.gaussian import Gaussian, GaussianMixture
from imle.models.families.regression import GammaRegression, Linear, Logistic, PoissonRegression
from imle.models.families.univariate import (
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
from imle.models.networks.conv import ConvGenerator
from imle.models.networks.mlp import MLP
from imle.models.networks.residual import ResidualGenerator

__all__ = [
    "MLP",
    "Beta",
    "Binomial",
    "Cauchy",
    "ConvGenerator",
    "Copula",
    "Exponential",
    "GAndK",
    "Gamma",
    "GammaRegression",
    "Gaussian",
    "GaussianMixture",
    "Geometric",
    "Linear",
    "Logistic",
    "Pareto",
    "Poisson",
    "PoissonRegression",
    "ResidualGenerator",
    "Spike",
    "Uniform",
]
