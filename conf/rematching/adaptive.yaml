# Adaptive IMLE: an example keeps its latent until that has been learned.
_target_: imle.AdaptiveRematching
tightening: 0.02  # γ: a match is learned once it is this share nearer than it began
youngest: 5  # passes before it may be replaced
oldest: 20  # passes after which it is replaced regardless
