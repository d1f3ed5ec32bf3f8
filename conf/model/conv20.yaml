# The paper's model for CIFAR-10: 133M parameters and 89 GFLOP a sample at full width.
_target_: imle.models.ConvGenerator
latent_dim: 1000
width: 512  # channels
depth: 5  # convolutions at each of four resolutions
kernel_size: 5
taper: 1  # divides the channels at each upsampling
