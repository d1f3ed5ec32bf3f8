# Two fits. The model becomes the decoder of an autoencoder, under `distance` and `loss`, with model.latent_dim
# values in a code. Then the estimator fits an MLP, the prior, to the codes.
share: 0.6  # of the budget, for the autoencoder
noise: 0.2  # on the codes, whose own spread is 1
encoder_width: 32  # channels
steps: 50  # per epoch
batch_size: 64
lr: 2e-3
average: null  # the decay of a moving average of the decoder's weights
# The prior:
latent_dim: 16
width: 256
depth: 3  # hidden layers
jitter: 0.5  # of the spread that its codes lack, the share that is made up by noise and not by stretching
