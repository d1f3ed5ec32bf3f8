# What suits each estimator on images. A model's own `recipe`, and then an experiment's, are laid over it.
imle:
  estimator: {pool_size: 8192, steps: 10}
  optimizer: {lr: 3e-3}
  trainer: {max_epochs: 40}  # much longer, and it starts to copy a set of a thousand
mmd:
  optimizer: {lr: 3e-3}
  trainer: {max_epochs: 70}
