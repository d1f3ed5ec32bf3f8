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
  - tuning: none
  - condition: none
  - augmentation: none
  - kind: null
  - data: digits  # it also says its kind, and picks the model that suits it
  - matcher: auto
  - trainer: default
  - logger: csv
  # The kind of data, the model and the experiment each have a recipe for some estimators. cli/composer.py lays
  # the one that applies here, with what `init` takes from its run.
  - layer: null
  - experiment: null
  - override hydra/job_logging: none

seed: 0
validations: 10  # at even shares of the budget, and once after the first epoch
init: null  # a run folder to fine-tune: it gives the model, its weights, and all that is not typed anew
trust: null  # your own classes, with commas between them, that this run may name
callbacks: {}  # Lightning's: callbacks.NAME._target_=…
refuse_copies: false  # end on the latest validated weights that pass the copying check
log_examples: null  # whether a logger gets pictures that show real examples; by default only of public data

evaluation:
  samples: 10000
  split: test  # or validation, while tuning
  features: auto  # classifier, thumbnail, values, inception, dinov2, or a Hugging Face model's name
  resolution: null  # pixels, for a Hugging Face model; its own by default
  target: null  # of a table: the column whose prediction measures how useful the samples are

intervals:  # of a family's parameters
  level: 0.95
  dependent: false  # true if the rows are a series

hydra:
  output_subdir: null
  run:
    dir: runs/${now:%Y-%m-%d_%H-%M-%S_%f}
  sweep:
    dir: auto  # under runs/, the same for the same command
    subdir: auto  # the settings in which the jobs differ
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
