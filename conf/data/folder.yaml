# @package _global_
# Your own images: a folder, or an .npy or .npz file. Unless a model, an estimator or an experiment is named,
# it runs experiment=few_images for under 1,000 images and experiment=many_images for more.
defaults:
  - override /kind: images
  - override /model: null
  - override /estimator: null

data:
  _target_: imle.data.folder
  path: ???
  size: null  # a side, or [height,width]; 64 for a folder, and an array's own
  grey: false
  broken: error  # or skip
  conditions: null  # a second folder, whose image of the same name the model is given
