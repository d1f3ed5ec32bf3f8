# For a network. With a family, a regression or a copula, estimator=mmd is the file of that folder.
_target_: imle.MMD
kernel: null  # gaussian, laplace or cauchy; by default gaussian, and for a conditional model energy
bandwidth: null  # γ in the data's units, or a list of them; from the median distance by default
steps: 20  # per epoch
batch_size: 500  # samples and examples per step
warmup_steps: 20
average: null  # the decay of a moving average of the weights
draws: 4  # samples for each example of a conditional model
patience: null  # stop after so many epochs without a lower val/discrepancy
