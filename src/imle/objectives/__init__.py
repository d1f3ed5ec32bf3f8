"""What is minimised."""

from imle.objectives.distances import Distance, Euclidean

__all__ = ["Distance", "Euclidean"]
