# The paper's convolutional design, cut down to train on a CPU in minutes.
_target_: imle.models.ConvGenerator
latent_dim: 32
width: 96  # channels
depth: 1  # convolutions at each of four resolutions
kernel_size: 3
taper: 2  # divides the channels at each upsampling
