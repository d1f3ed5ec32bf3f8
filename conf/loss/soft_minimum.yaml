# A likelihood in place of the distance to the nearest sample. For model=chain.
_target_: imle.objectives.SoftMinimum
prior: 20  # the precision of a Gaussian prior on the weights
