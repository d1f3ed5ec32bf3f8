# What suits each estimator on points and other arrays.
imle:
  # A large pool reaches every mode even from a smear; a small one must sit on them.
  estimator: {pool_size: 150, matched: 512, steps: 4}
  optimizer: {lr: 5e-3}
  trainer: {max_epochs: 1500}
mmd:
  optimizer: {lr: 5e-3}
  trainer: {max_epochs: 60}
gan:
  estimator: {batch_size: 256, penalty: 0.01}
  optimizer: {lr: 1e-3}
  trainer: {max_epochs: 30}
