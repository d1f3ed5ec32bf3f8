"""The run folder, and the one builder from a plain config to an object."""
