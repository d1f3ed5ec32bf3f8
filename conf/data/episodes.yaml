# @package _global_
# Demonstrations: a table with a row for each step, in order within each episode.
defaults:
  - override /kind: points
  - override /model: planner

data:
  _target_: imle.data.episodes
  path: ???
  target: ???  # the actions' columns
  episode: episode  # the column that says which episode a row is of
  seen: 2  # steps of states, up to the present one
  predicted: 16  # steps of actions, from the present one
  angles: null  # the states that are angles, in radians
  columns: null  # the states; all other columns by default
  exclude: null
  # As for data=table:
  separator: null
  decimal: null
  header: null
  sheet: null
  totals: error
