# @package _global_
# Your own CSV, TSV, .xlsx, Parquet or .npy file. Unless they are named, the model is a Gaussian, or a linear or
# logistic regression of the target, and the estimator is mmd; for model=mlp it is imle.
defaults:
  - override /kind: table
  - override /model: null
  - override /estimator: null
  - override /distance: standardised

data:
  _target_: imle.data.table
  path: ???
  columns: null  # [a,b]; all by default
  exclude: null  # [id,notes]
  target: null  # the columns to model given the others
  formula: null  # of a regression, in place of those three: y ~ dose * site + offset(log(years))
  kinds: null  # {zip:category}; or number, integer, boolean, date
  missing: null  # error or drop; by default a chain models missing values, and any other model refuses them
  synthetic: false  # whether it is read for a chain. That follows from the model
  missing_marks: null  # [NA,-999]: what is missing in any column, beside an empty cell
  totals: error  # or drop, or keep: for a row that is the sum of the others
  # These are found from the file, unless it is ambiguous:
  separator: null
  decimal: null
  header: null  # true, false, or its line
  quotes: null  # whether " encloses cells
  day_first: null  # in dates such as 01/02/2024
  match_case: null  # whether letter case tells categories apart
  sheet: null
