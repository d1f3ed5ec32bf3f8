# A committee for a response of many numbers, which one layer draws from noise. The energy score fits it.
_target_: imle.models.NoiseCommittee
members: 12
width: 64  # of each member
depth: 2  # hidden layers
recipe:
  mmd:
    estimator: {steps: 20, batch_size: 160, warmup_steps: 30, average: 0.99, patience: 10}
    optimizer: {lr: 1e-2}
    trainer: {max_epochs: 50}  # at most: it stops by itself
