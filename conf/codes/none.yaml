# The estimator fits the examples themselves.
