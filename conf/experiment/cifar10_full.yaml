# @package _global_
# For one GPU, after ROMS-IMLE, whose FID is 3.93. Unmeasured: it has not been trained.
defaults:
  - override /data: cifar10
  - override /augmentation: flips
  - override /model: residual
  - override /distance: perceptual
  - override /loss: geman_mcclure
  - override /tuning: features
model:
  latent_dim: 256
  width: 768
  depth: 4
  mapping_depth: 6
  patch: 1
  sphere: true
  leaky: true
distance:
  resolution: 64
loss:
  every_stage: true
tuning:
  share: 0.2
  lr: 2e-4
  remembered: 32000
  places: 3.0
  steps: 500
  average: 0.999
trainer:
  max_epochs: 300
  max_time: null
  gradient_clip_val: 100
recipe:
  imle:
    estimator:
      pool_size: 225000  # m = 5n
      matched: 45000
      steps: 1760  # five passes
      batch_size: 128
      warmup_steps: 1000
      average: 0.9995
    optimizer:
      lr: 2e-4
