# Two fits. The model becomes the decoder of an autoencoder, under `distance` and `loss`, with model.latent_dim
# values in a code. Then the estimator fits an MLP, the prior, to the codes.
share: 0.8  # of the budget, for the autoencoder
noise: 0.15  # on the codes, whose own spread is 1
encoder_width: 32  # channels
steps: 50  # per epoch
batch_size: 32
lr: 2e-3
average: null  # the decay of a moving average of the decoder's weights
# The prior:
latent_dim: 16
width: 256
depth: 3  # hidden layers
# Its codes are then given the data's share, mean and covariance in each of some clusters:
cells: 200  # at most
spread: 1.0  # multiplies each cell's standard deviations: more variety, less fidelity
contrast: 1.0  # for images: multiplies each pixel's log odds
