"""Samplers: networks, families, regressions and copulas. A run folder may name only the classes listed here."""

from imle.models.conv import ConvGenerator
from imle.models.copulas import Copula
from imle.models.gaussian import Gaussian, GaussianMixture
from imle.models.mlp import MLP
from imle.models.regression import GammaRegression, Linear, Logistic, PoissonRegression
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
