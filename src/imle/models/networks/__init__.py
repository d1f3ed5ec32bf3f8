"""Neural generators, and the networks that help to train and judge them."""
