_target_: imle.MMD
kernel: gaussian  # laplace, cauchy
bandwidth: null  # γ in the data's units, or a list of them; from the median distance by default
# For networks only:
steps: 20  # per epoch
batch_size: 500  # samples and examples per step
warmup_steps: 20
