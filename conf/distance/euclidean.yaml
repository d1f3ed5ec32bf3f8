# Between the values themselves: for images, the pixels.
_target_: imle.objectives.Euclidean
