# Your own function(params, n, rng), which needs no gradient.
_target_: imle.models.BlackBox
function: ???  # a dotted name, such as my_module.simulate
bounds: {}  # of each parameter: '+model.bounds.NAME=[LOW,HIGH]'
fixed: {}
