# A small network for small images and for tables.
_target_: imle.models.MLP
latent_dim: null  # the data's width, up to 16: spare latents smear a few columns
width: 128
depth: 3  # hidden layers
