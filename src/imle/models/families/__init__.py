"""Models of a few parameters: families, regressions, copulas and simulators."""
