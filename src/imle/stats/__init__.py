"""Estimators in scikit-learn's style, for models of a few parameters."""

from imle.models.families.black_box import BlackBox
from imle.models.families.gaussian import GaussianMixture
from imle.models.families.simulator import Simulator
from imle.stats.bayes import MMDBayes, MMDPosteriorBootstrap
from imle.stats.classical import KSEstimator, RhoEstimator, YatracosEstimator
from imle.stats.classifier import MMDClassifier
from imle.stats.comparison import compare_families
from imle.stats.copula import MMDCopula
from imle.stats.imle import IMLEEstimator
from imle.stats.mmd import MMDEstimator
from imle.stats.regressor import MMDRegressor
from imle.stats.two_samples import mmd_test

__all__ = [
    "BlackBox",
    "GaussianMixture",
    "IMLEEstimator",
    "KSEstimator",
    "MMDBayes",
    "MMDClassifier",
    "MMDCopula",
    "MMDEstimator",
    "MMDPosteriorBootstrap",
    "MMDRegressor",
    "RhoEstimator",
    "Simulator",
    "YatracosEstimator",
    "compare_families",
    "mmd_test",
]
