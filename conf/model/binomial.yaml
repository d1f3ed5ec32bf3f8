# Parameters: trials, which must be given, and p.
_target_: imle.models.Binomial
fixed:
  trials: ???
