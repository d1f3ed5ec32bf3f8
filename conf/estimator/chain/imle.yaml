_target_: imle.IMLE
matched: 8192  # |S|: examples in an epoch
steps: 32  # L: optimiser steps in an epoch
batch_size: 256
warmup_steps: 30
average: 0.99  # the decay of a moving average of the weights
patience: 6  # epochs without a better held-out likelihood; null trains for the whole budget
loss: ${loss}
