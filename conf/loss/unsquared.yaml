# The distance itself, as in IMLE Policy.
_target_: imle.objectives.Loss
penalty: unsquared
