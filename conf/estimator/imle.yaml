_target_: imle.IMLE
pool_size: 10000  # m: samples drawn per matching
matched: 2048  # |S|: examples matched per epoch
steps: 16  # L: optimiser steps per matching
batch_size: 128  # pairs per step
warmup_steps: 20  # the learning rate rises over these, and falls to 0 over the budget
int8_pool: false  # draw the pool in bytes, from an MLP of images on an x86 CPU
candidates: 20  # samples for each example, in place of the pool, where each has its own condition
average: null  # the decay of a moving average of the weights, such as 0.999
strays: false  # also pull samples that lie where there are no examples
patience: null  # stop after so many epochs without a lower val/discrepancy
matcher: ${matcher.backend}
distance: ${distance}
loss: ${loss}
rematching: ${rematching}
rejection: ${rejection}
