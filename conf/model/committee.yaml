# For a table with a target: small networks, two of which never see each row, and a chain that draws the response.
_target_: imle.models.ChainCommittee
members: 12
width: 64  # of each member
depth: 2  # hidden layers
cells: 4  # samples that each member draws a number from, beside its spikes
recipe:
  imle:
    estimator: {steps: 20, batch_size: 160, patience: 10}
    optimizer: {lr: 1e-2}
    trainer: {max_epochs: 50}  # at most: it stops by itself
