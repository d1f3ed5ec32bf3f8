"""A file for each estimator of a network, and the parts that are handed to them."""
