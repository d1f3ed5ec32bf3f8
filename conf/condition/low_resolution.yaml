# Super-resolution: the model is given the image, shrunk.
_target_: imle.data.with_low_resolution
factor: 4
