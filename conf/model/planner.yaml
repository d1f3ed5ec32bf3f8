# For data=episodes: a robot's next actions from its last states, in one pass.
_target_: imle.models.Planner
latent_dim: 8  # only their signs count, so there are 256 plans for a state
width: 192
depth: 6  # residual blocks before the noise
jitter: 0.01  # noise on the states in training, in standard deviations
recipe:
  imle:
    estimator: {candidates: 8, matched: 4096, steps: 16, batch_size: 256, warmup_steps: 100}
    optimizer: {lr: 3e-3}
    trainer: {max_epochs: 400}
  mmd:
    estimator: {steps: 16, batch_size: 256, warmup_steps: 100}
    optimizer: {lr: 3e-3}
    trainer: {max_epochs: 400}
