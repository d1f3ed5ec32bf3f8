# A mapping network and residual blocks, with an output at every resolution. For 32 to 256 px.
_target_: imle.models.ResidualGenerator
latent_dim: 64
width: 96  # channels at 4 x 4; the last stage has a quarter of them
depth: 1  # blocks at each resolution
mapping_depth: 2
patch: 2  # each feature paints 2 x 2 pixels, at a third of the cost of 1
sphere: false  # use only the direction of the latent
leaky: false  # gradient passes saturated pixels, which feature matching needs to be stable
recipe:
  features:
    model: {leaky: true}
  imle:
    estimator:
      pool_size: ${cpu_or_gpu:8192,100000}
      matched: ${cpu_or_gpu:2048,10240}
      steps: ${cpu_or_gpu:32,160}
      batch_size: 64
    optimizer: {lr: 2e-3}
    trainer:
      max_epochs: ${cpu_or_gpu:40,200}
  mmd:
    optimizer: {lr: 1e-3}
