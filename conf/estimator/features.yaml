# For images. It downloads the network, unless that is a folder.
defaults:
  - override /optimizer@_global_.optimizer: adam_gan

_target_: imle.FeatureMatching
network: microsoft/resnet-18  # a convolutional model of transformers
stages: 3
resolution: 64  # pixels: the network sees smaller images enlarged
remembered: 3000  # examples, or views of them
places: 1.0  # the weight of the pull on each place
wholes: 1.0  # and on each whole sample
faithfulness: 4.0  # of the energy score that ties a sample to its own example, for a model that is given a tensor
steps: 25  # per epoch
batch_size: ${cpu_or_gpu:16,128}
warmup_steps: 20
average: 0.98  # the decay of a moving average of the weights
