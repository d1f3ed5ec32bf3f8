# For condition=low_resolution. Every sample shrinks back to its input.
_target_: imle.models.Enlarger
width: 96  # channels at the input's size
depth: 2
