# For a network. With a family, a regression or a copula, estimator=mmd is the file of that folder.
_target_: imle.MMD
kernel: gaussian  # laplace, cauchy
bandwidth: null  # γ in the data's units, or a list of them; from the median distance by default
steps: 20  # per epoch
batch_size: 500  # samples and examples per step
warmup_steps: 20
average: null  # the decay of a moving average of the weights
