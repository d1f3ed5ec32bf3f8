"""What is minimised."""

from imle.objectives.distances import Distance, Euclidean, Standardised
from imle.objectives.losses import Loss
from imle.objectives.perceptual import Perceptual
from imle.objectives.soft_minimum import SoftMinimum

__all__ = ["Distance", "Euclidean", "Loss", "Perceptual", "SoftMinimum", "Standardised"]
