defaults:
  - override /optimizer@_global_.optimizer: adam_gan

_target_: imle.GAN
steps: 100  # per epoch, for each of the two networks
batch_size: 64
penalty: 0.5  # γ of the R1 penalty
warmup_steps: 0
average: null  # the decay of a moving average of the weights
