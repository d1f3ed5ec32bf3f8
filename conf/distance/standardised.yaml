# For tables: each column counts in its own spread.
_target_: imle.objectives.Standardised
