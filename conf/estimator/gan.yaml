defaults:
  - override /optimizer@_global_.optimizer: adam_dcgan

_target_: imle.GAN
steps: 100  # per epoch, for each of the two networks
batch_size: 128
warmup_steps: 0
