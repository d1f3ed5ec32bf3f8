"""What is minimised."""

from imle.objectives.distances import Distance, Euclidean, Standardised

__all__ = ["Distance", "Euclidean", "Standardised"]
