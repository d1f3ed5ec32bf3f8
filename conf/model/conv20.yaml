# The paper's model for CIFAR-10: 133M parameters and 89 GFLOP a sample at full width.
_target_: imle.models.ConvGenerator
latent_dim: 1000
width: 512  # channels
depth: 5  # convolutions at each of four resolutions
kernel_size: 5
taper: 1  # divides the channels at each upsampling
recipe:
  imle:  # on a CPU these suit model.width=64, for about ten minutes
    estimator:
      pool_size: ${cpu_or_gpu:512,50000}
      matched: ${cpu_or_gpu:256,5120}
      steps: ${cpu_or_gpu:16,160}
      batch_size: ${cpu_or_gpu:16,64}
    optimizer: {lr: 1e-3}
    trainer:
      max_epochs: ${cpu_or_gpu:50,300}
  mmd:
    optimizer: {lr: 1e-3}
