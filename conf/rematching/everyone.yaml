# The paper's rule: every example of a round gets a new latent.
