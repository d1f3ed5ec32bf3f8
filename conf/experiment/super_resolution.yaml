# @package _global_
# Enlarges small images four times: ten minutes on two cores. It downloads ResNet-18.
defaults:
  - override /data: folder
  - override /augmentation: flips
  - override /condition: low_resolution
  - override /model: enlarger
  - override /estimator: features
  - override /optimizer: muon
trainer:
  max_epochs: null
  max_time: "00:00:09:00"
recipe:
  features:
    estimator:
      places: 3.0
      wholes: 0.5
      batch_size: ${cpu_or_gpu:6,64}
