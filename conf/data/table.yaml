# @package _global_
# Your own CSV, TSV, Parquet or .npy file.
defaults:
  - override /model: gaussian
  - override /estimator: mmd
  - override /distance: standardised

data:
  _target_: imle.data.table
  path: ???
  columns: null  # [a,b]; all by default
  target: null  # the columns to model given the others, of which text becomes categories
  missing: error  # or drop
  separator: null  # these three are found from the file, unless it is ambiguous
  decimal: null
  header: null
