# For tables and points: one column after another, from samples that carry their own noise.
_target_: imle.models.Chain
width: 64  # of each column's network
depth: 2  # hidden layers
cells: 16  # samples that a number is drawn from, beside its spikes
recipe:
  imle:
    optimizer: {lr: 6e-3}
    trainer: {max_epochs: 80}  # at most: it stops by itself
