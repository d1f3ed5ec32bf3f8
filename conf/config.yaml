defaults:
  - _self_
  - model: mlp
  - optimizer: adam
  - estimator: imle
  - distance: euclidean
  - loss: squared
  - rematching: everyone
  - rejection: none
  - codes: none
  - condition: none
  - data: digits  # it also picks the model that suits it
  - matcher: auto
  - trainer: default
  - logger: csv
  # Settings that work for a pairing. Each line overrides the ones above it.
  - optional recipe/data: ${estimator}_${data}
  - optional recipe/model: ${estimator}_${model}
  - optional recipe/distance: ${distance}_${codes}
  - experiment: null
  - override hydra/job_logging: none

seed: 0
validations: 10  # at even shares of the budget, and once after the first epoch

evaluation:
  samples: 10000
  split: test  # or validation, while tuning
  features: auto  # classifier, thumbnail, values, inception, or a Hugging Face model's name
  resolution: null  # pixels, for a Hugging Face model; its own by default

intervals:  # of a family's parameters
  level: 0.95
  dependent: false  # true if the rows are a series

hydra:
  output_subdir: null
  run:
    dir: runs/${now:%Y-%m-%d_%H-%M-%S_%f}
  sweep:
    dir: runs/${now:%Y-%m-%d_%H-%M-%S_%f}
  hydra_logging:
    root:
      level: WARNING  # libraries' chatter stays out; a sweep still announces its jobs
    loggers:
      hydra:
        level: INFO
  callbacks:
    table:
      _target_: imle.cli.train.SweepTable
  help:
    app_name: imle-train
    header: Fits a model that can be sampled to data, and writes a run folder.
    footer: Choose with group=option, change with name=value, and sweep with -m name=a,b. resume=RUN goes on with a run.
