# Weights & Biases, as well as metrics.csv.
_target_: imle.training.loggers.WeightsAndBiases
project: ${oc.env:WANDB_PROJECT,imle}
entity: null
group: null  # a sweep's jobs are grouped under its folder's name
name: null  # the run folder's name
mode: ${oc.env:WANDB_MODE,online}  # or offline
