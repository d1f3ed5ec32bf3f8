"""What is minimised."""

from imle.objectives.distances import Distance, Euclidean, Standardised
from imle.objectives.losses import Loss
from imle.objectives.perceptual import Perceptual

__all__ = ["Distance", "Euclidean", "Loss", "Perceptual", "Standardised"]
