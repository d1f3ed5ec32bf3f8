# The paper's convolutional design, cut down to train on a CPU in minutes.
_target_: imle.models.ConvGenerator
latent_dim: 32
width: 96  # channels
depth: 1  # convolutions at each of four resolutions
kernel_size: 3
taper: 2  # divides the channels at each upsampling
recipe:
  imle:
    estimator:
      pool_size: ${cpu_or_gpu:8192,100000}
      matched: ${cpu_or_gpu:2048,10240}
      steps: ${cpu_or_gpu:32,160}
      batch_size: 64
    optimizer: {lr: 3e-3}
    trainer:
      max_epochs: ${cpu_or_gpu:40,200}
  mmd:
    optimizer: {lr: 1e-3}
