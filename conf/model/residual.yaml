# A mapping network and residual blocks, with an output at every resolution. For 32 to 256 px.
_target_: imle.models.ResidualGenerator
latent_dim: 64
width: 96  # channels at 4 x 4; the last stage has a quarter of them
depth: 1  # blocks at each resolution
mapping_depth: 2
patch: 2  # each feature paints 2 x 2 pixels, at a third of the cost of 1
sphere: false  # use only the direction of the latent
