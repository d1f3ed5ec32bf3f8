"""The commands. Only this package sees Hydra's configs."""
