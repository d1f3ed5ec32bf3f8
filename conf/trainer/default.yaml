# Arguments of Lightning's Trainer, but for the last. A budget on the command line replaces both of these.
max_epochs: 100  # one epoch is one matching and its steps
max_time: null  # DD:HH:MM:SS
accelerator: auto  # cuda if there is one, else cpu. Or cuda:1, or mps
devices: 1
num_nodes: 1
strategy: auto  # DDP for several devices; ddp_spawn within a multirun
precision: auto  # bf16-mixed for images where the hardware has it, else 32-true
accumulate_grad_batches: 1
gradient_clip_val: null
compile: false  # torch.compile for the steps and the pool
