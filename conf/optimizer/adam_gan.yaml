# Little momentum, as is customary for GANs.
_target_: torch.optim.Adam
lr: 7e-4
betas: [0.5, 0.999]
weight_decay: 0.0
