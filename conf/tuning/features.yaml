# A last fit, by feature matching. The other settings are those of estimator=features.
_target_: imle.FeatureMatching
share: 0.4  # of the budget
lr: 2e-3
network: microsoft/resnet-18
stages: 3
resolution: 64
remembered: 3000
places: 1.0
wholes: 1.0
faithfulness: 4.0
steps: 25
batch_size: ${cpu_or_gpu:16,128}
average: 0.98
