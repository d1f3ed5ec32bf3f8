# For condition=low_resolution. Every sample shrinks back to its input.
_target_: imle.models.Enlarger
width: 96  # channels at the input's size
depth: 2
spread: 1.0  # multiplies the noise in sampling: more variety and wider ranges, less fidelity
