# The estimator's fit is the last.
