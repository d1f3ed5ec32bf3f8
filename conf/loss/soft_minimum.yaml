# A likelihood in place of the distance to the nearest sample. For model=chain.
_target_: imle.objectives.SoftMinimum
prior: 4  # λ of a Laplace prior on the weights: more copies a small table less, and learns less of it
