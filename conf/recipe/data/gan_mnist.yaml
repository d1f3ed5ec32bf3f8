# @package _global_
# As long as IMLE takes on two cores.
trainer:
  max_epochs: 100
