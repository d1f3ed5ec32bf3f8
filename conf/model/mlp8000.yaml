# The paper's model for TFD.
_target_: imle.models.MLP
latent_dim: 100
width: 8000
depth: 2  # hidden layers
images_only: true  # it ends in a sigmoid
recipe:
  imle:  # wider layers need smaller steps
    estimator:
      pool_size: ${cpu_or_gpu:4096,100000}
      matched: ${cpu_or_gpu:2048,10240}
      steps: ${cpu_or_gpu:8,80}
      batch_size: 256
      int8_pool: true
    optimizer: {lr: 3e-4}
    trainer:
      max_epochs: ${cpu_or_gpu:60,200}
  mmd:
    optimizer: {lr: 1e-3}
