"""Estimators in scikit-learn's style, for models of a few parameters."""

from imle.models.gaussian import GaussianMixture
from imle.models.simulator import Simulator
from imle.stats.imle import IMLEEstimator
from imle.stats.mmd import MMDEstimator

__all__ = ["GaussianMixture", "IMLEEstimator", "MMDEstimator", "Simulator"]
