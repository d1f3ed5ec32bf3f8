# Your own function(params, noise), in torch.
_target_: imle.models.Simulator
function: ???  # a dotted name, such as my_module.simulate
start: {}  # a rough value for each parameter: +model.start.NAME=VALUE
positive: []  # the parameters that must stay above 0
noise_dim: 1
fixed: {}
