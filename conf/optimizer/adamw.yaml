_target_: torch.optim.AdamW
lr: 1e-3
betas: [0.9, 0.99]
weight_decay: 0.05
