# The customary setting for GANs (Radford et al., 2015).
_target_: torch.optim.Adam
lr: 2e-4
betas: [0.5, 0.999]
weight_decay: 0.0
